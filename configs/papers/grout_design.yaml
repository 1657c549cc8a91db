# Multi-output SVR and Bayesian design (doi 10.1186/s40069-022-00562-4), on a stand-in table: not the paper's data.
data: ../../data/pervious_replicates.csv
inputs:
  aggregate_size: {column: mean_aggregate_size_mm, unit: mm}
  water_cement: {column: water_cement_ratio}
  cement_aggregate: {column: cement_aggregate_ratio}
outputs:
  strength: {column: compressive_strength_mpa, unit: MPa}
  permeability: {column: permeability_mm_s, unit: mm/s}
  porosity: {column: porosity_pct, unit: "%"}
models:
  msvr: {type: msvr}
  auto: {type: auto}
evaluate: {protocol: paper, plots: paper_training}
optimize:
  require:
    - "15 <= porosity <= 30"
    - "permeability >= 3"
  maximize: strength
  posterior: {draws: 100000}
  compare:  # two tested mixes that met the requirements replace the paper's two orthogonal formulas
    O-1: {aggregate_size: 6.806, water_cement: 0.35, cement_aggregate: 0.25}
    O-2: {aggregate_size: 10.167, water_cement: 0.35, cement_aggregate: 0.25}
expect:  # The paper's formula UF is "each input's own mode".
  - {claim: The surrogate is an SVR whose penalty is tuned., result: train.choices.msvr.tuned.c, min: 1}
  - claim: It fits the mixes that it was trained on, as in Fig. 6.
    result: evaluate.paper.r2
    model: msvr
    where: {scored_on: training rows}
    min: 0.88
  - {claim: It predicts every output of unseen mixes., metric: r2, min: 0.55}
  - claim: It finds curvature that a plane misses.
    metric: rmse
    output: [strength, porosity]
    divided_by: {model: linear}
    max: 0.98
  - {claim: "`auto` is about as good.", metric: r2, model: auto, minus: {model: msvr}, min: -0.05}
  - {claim: The chains agree., result: optimize.posterior.rhat, max: 1.1}
  - claim: The posterior favours rich mixes, as strength calls for.
    result: optimize.posterior.marginal_mode
    where: {input: cement_aggregate}
    min: 0.31
  - claim: UF is at least 1.12 times as strong as O-1 and O-2, and so is the joint mode.
    result: optimize.compare.predicted
    output: strength
    where: {mix: [each input's own mode, joint mode]}
    divided_by: {mix: [O-1, O-2]}
    min: 1.12
  - claim: "Not here: that UF is reliable. It is less likely to comply than the joint mode, or the best mix."
    result: optimize.compare.probability
    output: strength
    order: {mix: [best, joint mode, each input's own mode]}
  - claim: "Not here: that UF's strength scatters less. Only the scatter of permeability depends on the mix."
    result: train.scatter.output
    equals: permeability
  - claim: "Not here: that likely mixes are steadier. The joint mode's permeability has the greater coefficient of variation."
    result: optimize.compare.specimen_cv
    output: permeability
    where: {mix: joint mode}
    divided_by: {mix: [O-1, O-2]}
    min: 1
