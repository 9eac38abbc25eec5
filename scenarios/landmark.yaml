description: >-
  Measurements before year 10, and events after it among those still at risk: with and without the split.
dgp: {name: location_scale, truncate: true, last_visit: 9, dropout: 0.1}
estimators:
  true_values: &split {separation: 10, min_measurements: 3}
  naive: *split
  lmm2: *split
  jm2: *split
  jm2_all_data: {name: jm2}
sweep:
  dgp.n_measurements: [4, 7]
report: {parameters: [alpha_0, alpha_sigma]}
