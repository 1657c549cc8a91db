# The concrete of least cost and carbon that meets ACI 301 for 35 MPa at 28 days, from 1,030 results.
data: ../data/concrete.csv
inputs:
  cement: {unit: kg/m3, step: 5}
  slag: {column: blast_furnace_slag, unit: kg/m3, step: 5, range: [0, 360]}
  fly_ash: {unit: kg/m3, step: 5, range: [0, 200]}
  water: {unit: kg/m3, step: 1, range: [160, 200]}
  superplasticizer: {unit: kg/m3, step: 0.5, range: [0, 15]}
  coarse: {column: coarse_aggregate, unit: kg/m3, step: 5}
  fine: {column: fine_aggregate, unit: kg/m3, step: 1}
  age: {unit: days}
outputs:
  strength: {column: compressive_strength, unit: MPa}
# Prices, CO2 factors, solids and moisture are illustrative: the published table does not describe its materials.
# Prices are per kg, and co2 is in kg per kg. A material without specific_gravity takes the default of its kind.
materials:
  cement: {kind: cement, price: 0.14, co2: 0.86}
  slag: {kind: slag, price: 0.10, co2: 0.08, least: 50}
  fly_ash: {kind: fly_ash, price: 0.06, co2: 0.02, least: 40}
  water: {kind: water, price: 0.002, co2: 0.0003}
  superplasticizer: {kind: superplasticizer, specific_gravity: 1.2, solids: 40, price: 1.2, co2: 1.5}
  coarse: {kind: coarse, absorption: 0.8, moisture: 1, price: 0.018, co2: 0.006}
  fine: {kind: fine, absorption: 1.2, moisture: 4, price: 0.015, co2: 0.004}
batch: {air: 2, trial: 30 L}
constraints:
  - "0.35 <= water_binder <= 0.5"
  - "slag_share + fly_ash_share <= 0.5"
  - "0.38 <= fine / (fine + coarse) <= 0.48"
  - "superplasticizer >= 0.2 * (185 - water)"  # slump was not measured; a rule of thumb keeps the mix placeable
evaluate: {folds: 5}
optimize:
  require:
    - "aci_301(strength) >= 35"
  minimize: [cost, co2]
  weights: {cost: 1, co2: 0.08}  # an illustrative carbon price of 80 per tonne
  current: {cement: 405, slag: 0, fly_ash: 0, water: 175, superplasticizer: 0, coarse: 1120, fine: 695}
  next: 4
