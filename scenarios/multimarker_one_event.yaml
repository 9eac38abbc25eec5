# Correlated markers that drive one event and are measured only until it, as in a real cohort.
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
