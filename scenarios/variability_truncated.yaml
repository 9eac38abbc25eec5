# Table 2 of Barrett et al. (2019): the event ends a subject's measurements.
dgp: {name: location_scale, truncate: true}
estimators: {true_values: {}, naive: {}, lmm1: {}, lmm2: {}, jm1: {}, jm2: {}}
sweep:
  dgp.n_measurements: [4, 7, 10]
report: {parameters: [alpha_0, alpha_sigma]}
