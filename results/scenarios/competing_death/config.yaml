scenario: competing_death
description: A death from another cause ends follow-up, and the marker predicts that
  death too. What does it cost to treat it as plain censoring?
dgp:
  name: joint
  n_subjects: 1000
  n_measurements: 4
  truncate: true
  markers:
  - y
  causes:
    cvd: 1
    other: 2
  entry: null
  association: value
  mean: null
  random: time
  scale: null
  variability: null
  hazard: null
  beta: null
  tau_0: null
  tau_1: null
  tau: null
  sigma: 1
  mu_sigma: null
  tau_sigma: null
  zeta: null
  rho_01: null
  rho: null
  rho_1sigma: null
  rho_markers: 0.3
  correlations: null
  alpha_value:
    cvd: 0.5
    other: 0
  alpha_slope: null
  alpha_area: null
  alpha_sigma: null
  alpha_0: null
  alpha_1: null
  alpha: null
  gamma: null
  gamma_0: null
  event_rate:
    cvd: 0.2
    other: 0.4
  baseline: weibull
  shape: null
  growth: null
  cuts: null
  knots: null
  hazards: null
  follow_up: 10.0
  censoring_rate: 0.0
  censoring_curve: null
  effects_skewness: 0.0
  effects_df: null
  error_df: null
  sigma_law: lognormal
  resolution: null
  visit_dependence: 0.0
  visits_follow: reading
  visit_driver: null
  covariates: null
  covariate_correlations: null
  last_visit: 9.0
  visit_times: null
  gap_sd: 0.0
  dropout: 0.0
  missing: null
  missing_rate: null
  missing_strength: 0.7
  missing_driver: null
  unmeasured: 0.0
estimators:
  both_causes:
    name: joint
    markers: null
    mean: ''
    random: time
    scale: ''
    variability: null
    association: value
    hazard: ''
    baseline: null
    intervals: null
    entry: null
    causes: null
    inference:
      name: ml
  cvd_alone:
    name: joint
    markers: null
    mean: ''
    random: time
    scale: ''
    variability: null
    association: value
    hazard: ''
    baseline: null
    intervals: null
    entry: null
    causes:
      cvd: 1
    inference:
      name: ml
scores: {}
measures: {}
resamples: null
sweep:
  dgp.alpha_value.other:
  - 0
  - 1
conditions: []
replicates: 200
first_replicate: 1
precision:
  mcse: null
  measure: bias
  parameter: null
  estimator: null
  max_replicates: 100000
seed: 1
common_random_numbers: false
level: 0.95
inference:
  name: ml
reference: null
report:
  parameters:
  - alpha_value[cvd]
  - alpha_value
  - beta[time]
  - tau_1
out: results/scenarios/competing_death
jobs: 1
backend:
  name: loky
device: cpu
batch: null
timeout: null
give_up_after: 20
refit: false
prune: false
plugin_folder: null
