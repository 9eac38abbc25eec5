description: >-
  Subjects enter up to ten years after the clock starts, so only survivors are seen. What does it cost to count
  them as at risk from the start?
replicates: 500
dgp: {name: joint, entry: [0, 10], tau_1: 0.1, event_rate: 0.7}
estimators:
  with_entry: {name: joint, baseline: weibull}
  from_the_start: {name: joint, baseline: weibull, entry: 0}
  two_stage: {}
report: {parameters: [alpha_value, shape, "beta[Intercept]"]}
