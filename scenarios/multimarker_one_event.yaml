description: >-
  Correlated markers that drive one event and are measured only until it, as in a real cohort.
dgp:
  name: multimarker
  events: one
  truncate: true
  alpha: 1.5
  rho: 0.3
  censoring: administrative
  follow_up: 12
  event_rate: 0.3
estimators: {full: {}, pairwise: {}, separate: {}, baseline_weibull: {}}
sweep:
  dgp.n_markers: [3, 5]
report:
  parameters: ["theta[y1]", "theta[y2]", "theta[y3]", "theta_pair[y1]", "theta_pair[y2]", "theta_pair[y3]",
    "rho[y1,y2]"]
