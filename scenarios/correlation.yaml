description: >-
  What ignoring the correlation between level and variability costs, as that correlation changes.
dgp: {name: location_scale, truncate: true}
estimators: {true_values: {}, naive: {}, lmm1: {}, lmm2: {}, jm1: {}, jm2: {}}
sweep:
  dgp.rho: [-0.5, -0.25, 0, 0.25, 0.5, 0.75]
report: {parameters: [alpha_0, alpha_sigma]}
