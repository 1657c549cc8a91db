# The clay equations on the paper's own table, which is not included.
data:
  path: clay_equations.csv
  about: Copy the 140 results of Lin et al., the paper's reference 17, under the header; its Table 1 summarises them.
inputs:
  lime: {column: calcium_hydroxide_pct, unit: "%"}
  moisture: {column: moisture_pct, unit: "%"}
  temperature: {column: curing_temperature_c, unit: °C}
  hours: {column: curing_time_h, unit: h, role: set}
  density: {column: dry_density_g_cm3, unit: g/cm3}
outputs:
  strength: {column: strength_mpa, unit: MPa}
models:
  rsvcm: {type: rsvcm}  # the paper's "SVCM" figures are this model's
  hcvcm: {type: hcvcm}
  # 43 initial individuals, then 86,494 generations of 42 offspring and one elite. Fitness is RRSE with no penalty.
  gep: &gep {type: gep, population: 43, head: 5, genes: 5, evaluations: 3632791, parsimony: 0}
  svcm_gep: {<<: *gep, type: svcm_gep}
  hcvcm_gep: {<<: *gep, type: hcvcm_gep}
  mars: {type: mars, max_terms: 30}
  gmdh: {type: gmdh}
  auto: {type: auto}
evaluate: {holdout: 0.2, protocol: paper, paper_share: 0.2, plots: [paper, paper_training]}
expect:  # as printed. The paper's 28 test rows are not known, so the tolerances are those of another draw.
  - {claim: SVCM on test rows., metric: pearson_r2, protocol: paper, min: 0.947, tolerance: 0.03}
  - {claim: SVCM on test rows., metric: rmse, protocol: paper, max: 2.889, tolerance: 0.7}
  - {claim: SVCM on test rows., metric: mae, protocol: paper, max: 2.233, tolerance: 0.6}
  - {claim: SVCM on training rows., result: evaluate.paper.pearson_r2, <<: &training {model: rsvcm, where: {scored_on: training rows}}, min: 0.965, tolerance: 0.015}
  - {claim: SVCM on training rows., result: evaluate.paper.rmse, <<: *training, max: 2.418, tolerance: 0.3}
  - {claim: SVCM on training rows., result: evaluate.paper.mae, <<: *training, max: 1.853, tolerance: 0.25}
  - {claim: Fig. 9., metric: obj, protocol: paper, max: 2.310, tolerance: 0.3}
  - {claim: Fig. 9., metric: obj, protocol: paper, model: hcvcm, max: 4.600, tolerance: 0.6}
  - {claim: Fig. 10., metric: u95, protocol: paper, equals: 1.884, tolerance: 0.03}
  - {claim: Fig. 10., metric: u95, protocol: paper, model: hcvcm, max: 1.981, tolerance: 0.03}
  - claim: The seven rank in this order, worst first, by OBJ.
    metric: obj
    protocol: paper
    order: {model: &worst_first [hcvcm, gmdh, mars, svcm_gep, gep, hcvcm_gep, rsvcm]}
    tolerance: 0.3
  - {claim: And so by U95., metric: u95, protocol: paper, order: {model: *worst_first}, tolerance: 0.02}
  - {claim: A Gaussian process beats SVCM (Table 4)., metric: rmse, protocol: paper, model: auto, divided_by: {model: rsvcm}, max: 1, tolerance: 0.05}
  - claim: By SHAP, curing time matters most, then dry density, then lime.
    result: explain.importance.shap
    order: {input: [hours, density, lime, rest]}
    tolerance: 0.3
  - claim: Leaving out curing time or dry density costs most.
    result: explain.importance.without
    order: {input: [[hours, density], rest]}
    tolerance: 0.3
