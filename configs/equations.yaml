# Printable equations for pervious concrete, from 27 mixes: symbolic regression, a response surface and published formulas.
data: ../data/pervious_factorial.csv
inputs:
  water_cement: {column: water_cement_ratio}
  sand: {column: sand_level_pct, unit: "%"}
  porosity: {column: design_porosity_pct, unit: "%"}
outputs:
  strength: {column: compressive_strength_mpa, unit: MPa}
  permeability: {column: permeability_mm_s, unit: mm/s}
models:
  equation: {type: equation}
  surface: {type: polynomial}
  published:
    type: formula
    formula:
      strength: 70.2 * exp(-0.066 * porosity)
      permeability: 1.93 * exp(0.0755 * porosity)
  refitted: {type: formula, formula: A * exp(B * porosity), constants: [A, B]}
  mars: {type: mars}
  gmdh: {type: gmdh}
evaluate:
  folds: 5
