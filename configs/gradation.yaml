# A blend of four aggregate sizes, A the coarsest, with maximum strength subject to a minimum permeability.
data: ../data/pervious_gradation.csv
inputs:
  A: {column: agg_a_pct, unit: "%", step: 5}
  B: {column: agg_b_pct, unit: "%", step: 5}
  C: {column: agg_c_pct, unit: "%", step: 5}
  D: {column: agg_d_pct, unit: "%", step: 5}
outputs:
  porosity: {column: porosity_pct, unit: "%"}
  permeability: {column: permeability_mm_s, unit: mm/s}
  strength: {column: compressive_strength_mpa, unit: MPa}
constraints:
  - "A + B + C + D == 100"
optimize:
  require:
    - "permeability >= 2"
  maximize: strength
  next: 3
  posterior: {}
  compare:
    all coarse: {A: 100, B: 0, C: 0, D: 0}
    even: {A: 25, B: 25, C: 25, D: 25}
