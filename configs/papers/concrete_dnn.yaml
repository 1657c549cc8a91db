# The deep network for concrete (10-800-640-160-40-4), on a stand-in table with one output: not the paper's data.
data: ../../data/concrete.csv
inputs:
  cement: {unit: kg/m3}
  slag: {column: blast_furnace_slag, unit: kg/m3}
  fly_ash: {unit: kg/m3}
  water: {unit: kg/m3}
  superplasticizer: {unit: kg/m3}
  coarse: {column: coarse_aggregate, unit: kg/m3}
  fine: {column: fine_aggregate, unit: kg/m3}
  age: {unit: days}
derived:  # two of the paper's four; this table records no air
  water_binder: water / (cement + slag + fly_ash)
  aggregate_paste: (coarse + fine) / (cement + slag + fly_ash + water)
outputs:
  strength: {column: compressive_strength, unit: MPa}
enrich:
  copies: [{type: noise, copies: 9, amount: 0.03}]
models:
  dnn:
    type: network
    enrich: copies
    hidden: [800, 640, 160, 40]
    activation: tanh
    optimizer: adamax
    learning_rate: 0.001
    batch: 32
    epochs: 30  # about 7,000 steps on these rows; the paper's 500 epochs of 525 rows are 8,500 steps
    validation: 0.1
    members: 1
    calibration_folds: 1
  tree: {type: tree, enrich: copies, depth: 32, calibration_folds: 1}
  auto: {type: auto}
evaluate: {holdout: 0.2, protocol: paper, paper_share: 0.2, plots: [paper, paper_training]}
explain: {derived: separate, folds: 1, refit_without_inputs: false}
expect:
  - {claim: "It has the paper's 630,604 parameters, less the 123 of three outputs.", result: train.choices.dnn.parameters, equals: 630481}
  - {claim: "By its protocol, R² is very high.", metric: r2, protocol: paper, min: 0.96}
  - {claim: "Not here: that it is over 0.998.", metric: r2, protocol: paper, max: 0.998}
  - claim: Training rows score no better than test rows, so nothing looks overfitted.
    result: evaluate.paper.r2
    model: dnn
    where: {scored_on: training rows}
    minus: {scored_on: random rows}
    max: 0.02
  - {claim: "By its protocol, the copies cut the error by over a third.", metric: rmse, protocol: paper, divided_by: {model: dnn_unenriched}, max: 0.65}
  - {claim: "There, it beats one tree.", metric: rmse, protocol: paper, divided_by: {model: tree}, max: 0.92}
  - {claim: "On unseen mixes too, it beats one tree.", metric: rmse, divided_by: {model: tree}, max: 0.96}
  - {claim: And a plane by far., metric: rmse, divided_by: {model: linear}, max: 0.77}
  - {claim: "Not here: that its score holds for unseen mixes. Their error is about twice as large or more.", metric: rmse, divided_by: {protocol: paper}, min: 1.8}
  - {claim: "Not here: that the copies help on unseen mixes.", metric: rmse, divided_by: {model: dnn_unenriched}, min: 0.9}
  - {claim: "On those, `auto` is as good or better.", metric: rmse, model: auto, divided_by: {model: dnn}, max: 1}
  - claim: By SHAP, a derived input is among those that weigh most.
    result: explain.importance.shap
    order: {input: [[age, water_binder], [superplasticizer, coarse, fine, fly_ash]]}
