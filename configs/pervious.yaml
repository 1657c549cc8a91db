# Pervious concrete that is both strong and free-draining, from 18 mixes of 3 specimens each.
data: ../data/pervious_replicates.csv
inputs:
  aggregate_size: {column: mean_aggregate_size_mm, unit: mm, step: 0.1}
  water_cement: {column: water_cement_ratio, step: 0.005}
  cement_aggregate: {column: cement_aggregate_ratio, step: 0.005}
outputs:
  porosity: {column: porosity_pct, unit: "%"}
  permeability: {column: permeability_mm_s, unit: mm/s}
  strength: {column: compressive_strength_mpa, unit: MPa}
materials:  # the table holds ratios, so the amounts are relative to the stone's mass
  stone: {kind: coarse, amount: 1}
  cement: {kind: cement, amount: cement_aggregate}
  water: {kind: water, amount: water_cement * cement}
batch: {parts: true, air: 17}  # the void content, in %, implied by the study's amounts in kg/m3
optimize:
  require:
    - "strength >= 12"
    - "permeability >= 8"
  confidence: 0.9
  next: 3
