description: >-
  The hazard follows a marker's current value. What do the last measurement, two stages and a joint model make
  of it, as the measurements get noisier?
replicates: 500
dgp: {name: joint, n_measurements: 4, alpha_value: 0.8}
estimators: {last_value: {}, two_stage: {}, joint: {}}
sweep:
  dgp.sigma: [0.5, 1]
report: {parameters: [alpha_value]}
