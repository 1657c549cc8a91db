# The stacking paper's choice of inputs by correlation, which needs more inputs than the pervious stand-in has.
# Mixup is not applied to the 1,030 rows.
data: ../../data/concrete.csv
inputs: [cement, blast_furnace_slag, fly_ash, water, superplasticizer, coarse_aggregate, fine_aggregate, age]
derived:
  binder: cement + blast_furnace_slag + fly_ash
  water_cement: water / cement
  water_binder: water / binder
  sand_share: fine_aggregate / (fine_aggregate + coarse_aggregate)
outputs:
  strength: {column: compressive_strength, unit: MPa}
models:
  stack: {type: stack, models: [dt, bp, cnn, rf, gbdt, xgboost], select: &six {keep: 6, max_correlation: 0.8}}
  dt: {type: tree, select: *six, depth: 5}
  bp: {type: network, select: *six, scale: maximum, hidden: [100, 4], learning_rate: 0.001, weight_decay: 0.0001, batch: 200, epochs: 500, patience: 30, members: 1}
  cnn: {type: cnn, select: *six, scale: maximum, learning_rate: 0.001, batch: 10, epochs: 500, patience: 5, members: 1}
  rf: {type: forest, select: *six, trees: 100, depth: 5}
  gbdt: {type: gbdt, select: *six, trees: 100, learning_rate: 0.1}
  xgboost: {type: xgboost, select: *six, trees: 100, learning_rate: 0.05, depth: 3}
evaluate: {holdout: 0.3, n_inputs: [4, 6, 8, 10]}
explain: {model: xgboost}
expect:
  - claim: Six inputs are kept, most correlated first. Cement and binder are skipped, since they go with the two ratios.
    result: train.choices.stack.inputs.strength
    equals: &chosen [water_binder, water_cement, superplasticizer, age, water, fine_aggregate]
  - {claim: A learner alone keeps the same six., result: train.choices.xgboost.inputs.strength, equals: *chosen}
  - {claim: "With six, every model predicts unseen mixes.", metric: r2, model: &all [stack, dt, bp, cnn, rf, gbdt, xgboost], min: 0.68}
  - {claim: Each beats a plane through all twelve., metric: r2, model: *all, minus: {model: linear}, min: 0.05}
  - claim: Accuracy rises from four inputs to six.
    result: evaluate.by_n_inputs.r2
    model: [gbdt, xgboost]
    where: {n_inputs: 6}
    minus: {n_inputs: 4}
    min: 0.003
  - claim: Beyond six, no model gains much.
    result: evaluate.by_n_inputs.r2
    model: *all
    where: {n_inputs: [8, 10]}
    minus: {n_inputs: 6}
    max: 0.06
  - {claim: The stack beats the tree and the forest., metric: r2, minus: {model: [dt, rf]}, min: 0}
  - {claim: "Not here: that it beats the boosted learners, with which it ties.", metric: r2, minus: {model: [gbdt, xgboost]}, equals: 0, tolerance: 0.03}
