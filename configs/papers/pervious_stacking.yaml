# Mixup and stacking (doi 10.21203/rs.3.rs-6243923/v1), on a stand-in table: not the paper's data. Porosity stands for
# its pore measures. The networks train for at most the paper's 500 epochs, and stop early on validation mixes.
data: ../../data/pervious_replicates.csv
inputs:
  porosity: {column: porosity_pct, unit: "%", role: measured}
  aggregate_size: {column: mean_aggregate_size_mm, unit: mm}
  water_cement: {column: water_cement_ratio}
  cement_aggregate: {column: cement_aggregate_ratio}
outputs:
  strength: {column: compressive_strength_mpa, unit: MPa}
  permeability: {column: permeability_mm_s, unit: mm/s}
enrich:
  mixup: [{type: mixup, rows: 1800}]
models:
  stack: {type: stack, enrich: mixup, models: [dt, bp, cnn, rf, gbdt, xgboost]}
  dt: {type: tree, enrich: mixup, depth: 5}
  bp: {type: network, enrich: mixup, scale: maximum, hidden: [100, 4], learning_rate: 0.001, weight_decay: 0.0001, batch: 200, epochs: 500, patience: 10, members: 1}
  cnn: {type: cnn, enrich: mixup, scale: maximum, learning_rate: 0.001, batch: 10, epochs: 500, patience: 5, members: 1}
  rf: {type: forest, enrich: mixup, trees: 100, depth: 5}
  gbdt: {type: gbdt, enrich: mixup, trees: 100, learning_rate: 0.1}
  xgboost: {type: xgboost, enrich: mixup, trees: 100, learning_rate: 0.05, depth: 3}
  # Table 3: seven formulas for permeability, and four for strength, of which the last three models repeat some.
  # They learn nothing from the mixup, but are then tested on the same rows as the stack.
  laws_1: &laws {type: formula, enrich: mixup, formula: {permeability: 0.0286 * porosity^2.0721, strength: 46.692 - 1.2863 * porosity}}
  laws_2: {<<: *laws, formula: {permeability: 1.93 * exp(0.0755 * porosity), strength: 70.2 * exp(-0.066 * porosity)}}
  laws_3: {<<: *laws, formula: {permeability: 0.03 * porosity^2 - 0.676 * porosity + 4.615, strength: (-581.9 * water_cement^2 + 301.8 * water_cement - 57.4) * ln(porosity) + 83.4}}
  laws_4: {<<: *laws, formula: {permeability: 2.98 * exp(0.06 * porosity) - 3.05, strength: 72.9 - 18.4 * ln(porosity)}}
  laws_5: {<<: *laws, formula: {permeability: 0.57 * exp(0.098 * porosity), strength: 46.692 - 1.2863 * porosity}}
  laws_6: {<<: *laws, formula: {permeability: 0.8511 * porosity - 0.864, strength: 70.2 * exp(-0.066 * porosity)}}
  laws_7: {<<: *laws, formula: {permeability: 1.19 * porosity - 12.74, strength: 72.9 - 18.4 * ln(porosity)}}
  auto: {type: auto}
evaluate: {folds: 5, protocol: paper, bands: [0.15, 0.25], subsets: 10, paper_subset_rows: 100, plots: paper}
explain: {model: xgboost}
expect:
  - {claim: The stack holds the six learners., result: train.choices.stack.learners, equals: [tree, network, cnn, forest, gbdt, xgboost]}
  - {claim: "By its protocol, the stack's R² is near 0.92 and 0.93.", metric: r2, protocol: paper, min: 0.88}
  - {claim: GBDT and XGBoost come near 0.89., metric: r2, protocol: paper, model: [gbdt, xgboost], min: 0.87}
  - {claim: The other four are over 0.8., metric: r2, protocol: paper, model: [dt, bp, cnn, rf], min: 0.8}
  - {claim: The stack beats those four., metric: rmse, protocol: paper, divided_by: {model: [dt, bp, cnn, rf]}, max: 0.99}
  - {claim: It beats XGBoost on strength., metric: rmse, protocol: paper, output: strength, divided_by: {model: xgboost}, max: 0.99}
  - claim: "Not here: that it leads both boosted learners by 0.03. It is within 0.015 of them."
    metric: r2
    protocol: paper
    minus: {model: [gbdt, xgboost]}
    equals: 0
    tolerance: 0.015
  - {claim: "On ten subsets of 100 test rows, its R² stays high.", result: evaluate.stability.r2_min, model: stack, protocol: paper, min: 0.85}
  - {claim: And it varies little., result: evaluate.stability.r2_sd, model: stack, protocol: paper, max: 0.02}
  - claim: "Not here: that it is clearly the steadiest. GBDT and XGBoost vary as little, on both outputs."
    result: evaluate.stability.r2_sd
    model: [gbdt, xgboost]
    protocol: paper
    minus: {model: stack}
    max: 0.004
  - {claim: "On average, it predicts 0.86 to 1.14 of the result.", metric: mean_ratio, protocol: paper, min: 0.86, max: 1.14}
  - claim: It has under half the error of all eleven formulas.
    metric: rmse
    protocol: paper
    divided_by: {model: [laws_1, laws_2, laws_3, laws_4, laws_5, laws_6, laws_7]}
    max: 0.5
  - claim: "Not here: that such an R² holds for unseen mixes."
    metric: r2
    model: [stack, dt, bp, cnn, rf, gbdt, xgboost]
    minus: {protocol: paper}
    max: -0.03
  - {claim: "On unseen mixes, the stack still has some skill.", metric: r2, min: 0.5}
  - {claim: "There it beats the formulas for strength.", metric: r2, output: strength, minus: {model: [laws_1, laws_2, laws_3, laws_4]}, min: 0}
  - {claim: "Not here: that it pays on unseen mixes. It does not beat a plane by 0.03.", metric: r2, minus: {model: linear}, max: 0.03}
  - {claim: "`auto` needs no mixup.", metric: r2, model: auto, min: 0.72}
