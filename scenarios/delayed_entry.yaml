description: >-
  Subjects enter up to ten years after the clock starts, so only survivors are seen. What does it cost to count
  them as at risk from the start?
dgp: {name: joint, entry: [0, 10], tau_1: 0.1, event_rate: 0.4}
estimators:
  with_entry: {name: joint}
  from_the_start: {name: joint, entry: 0}
  two_stage: {}
report: {parameters: [alpha_value, "beta[Intercept]", "beta[time]", tau_0]}
