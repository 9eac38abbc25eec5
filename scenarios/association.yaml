description: >-
  How each method's bias grows with the strength of the two associations, from none to twice the paper's.
dgp: {name: location_scale, truncate: true, event_rate: 0.2}
estimators: {true_values: {}, naive: {}, lmm1: {}, lmm2: {}, jm1: {}, jm2: {}}
sweep:
  dgp.alpha_0: [0, 0.02, 0.04]
  dgp.alpha_sigma: [0, 0.05, 0.1]
report: {parameters: [alpha_0, alpha_sigma]}
