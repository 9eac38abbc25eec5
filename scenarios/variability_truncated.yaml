description: >-
  Table 2 of Barrett et al. (2019): the event ends a subject's measurements.
dgp: {name: location_scale, truncate: true}
estimators: {true_values: {}, naive: {}, lmm1: {}, lmm2: {}, jm1: {intervals: 15}, jm2: {intervals: 15}}
sweep:
  dgp.n_measurements: [4, 7, 10]
report:
  parameters: [alpha_0, alpha_sigma]
  labels: {true_values: True values, naive: Naive, lmm1: LMM1, lmm2: LMM2, jm1: JM1, jm2: JM2,
    dgp.n_measurements: Measurements}
