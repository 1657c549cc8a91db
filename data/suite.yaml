pervious_replicates:
  inputs: [mean_aggregate_size_mm, water_cement_ratio, cement_aggregate_ratio]
  outputs: [porosity_pct, permeability_mm_s, compressive_strength_mpa]
pervious_factorial:
  inputs: [water_cement_ratio, sand_level_pct, design_porosity_pct]
  outputs: [porosity_pct, permeability_mm_s, compressive_strength_mpa]
pervious_gradation:
  inputs: [agg_a_pct, agg_b_pct, agg_c_pct, agg_d_pct]
  mixture: [agg_a_pct, agg_b_pct, agg_c_pct, agg_d_pct]
  outputs: [porosity_pct, density_g_cm3, permeability_mm_s, compressive_strength_mpa]
concrete:
  inputs: [cement, blast_furnace_slag, fly_ash, water, superplasticizer, coarse_aggregate, fine_aggregate, age]
  outputs: [compressive_strength]
