description: >-
  A death from another cause ends follow-up, and the marker predicts that death too. What does it cost to treat it
  as plain censoring?
replicates: 200
dgp:
  name: joint
  n_measurements: 4
  sigma: 1
  causes: {cvd: 1, other: 2}
  event_rate: {cvd: 0.2, other: 0.4}
  alpha_value: {cvd: 0.5, other: 0}
estimators:
  both_causes: {name: joint}
  cvd_alone: {name: joint, causes: {cvd: 1}}
sweep:
  dgp.alpha_value.other: [0, 1]
report: {parameters: ["alpha_value[cvd]", alpha_value, "beta[time]", tau_1]}
