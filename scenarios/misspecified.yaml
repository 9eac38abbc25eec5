description: >-
  Errors with heavy tails, and a variability that is not log-normal, which the models do not allow for.
dgp: {name: location_scale, truncate: true, n_measurements: 7}
estimators: {true_values: {}, naive: {}, lmm2: {}, jm2: {}}
sweep:
  dgp.error_df: [null, 4]
  dgp.sigma_law: [lognormal, gamma, two_groups]
report: {parameters: [alpha_0, alpha_sigma]}
