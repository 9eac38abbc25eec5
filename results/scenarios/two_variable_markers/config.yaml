scenario: two_variable_markers
description: Two markers vary together, and only the variability of the first raises
  the hazard. Does the second get the blame when each is modelled alone?
dgp:
  name: joint
  n_subjects: 600
  n_measurements: 7
  truncate: true
  markers:
  - sbp
  - glucose
  causes: null
  entry: null
  association:
  - value
  - variability
  mean: null
  random: 1
  scale: null
  variability: null
  hazard: null
  beta: null
  tau_0: null
  tau_1: null
  tau: null
  sigma: null
  mu_sigma: null
  tau_sigma: 0.4
  zeta: null
  rho_01: null
  rho: null
  rho_1sigma: null
  rho_markers: 0.3
  correlations:
    sbp:sigma:
      glucose:sigma: 0.6
  alpha_value: null
  alpha_slope: null
  alpha_area: null
  alpha_sigma:
    sbp: 1.5
    glucose: 0
  alpha_0: null
  alpha_1: null
  alpha: null
  gamma: null
  gamma_0: null
  event_rate: null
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
  together:
    name: joint
    markers: null
    mean: time
    random: 1
    scale: ''
    variability: null
    association:
    - value
    - variability
    hazard: ''
    baseline: null
    intervals: null
    entry: null
    causes: null
    inference:
      name: ml
  two_stage:
    name: two_stage
    markers: null
    mean: time
    random: 1
    scale: ''
    variability: null
    association:
    - value
    - variability
    hazard: ''
    entry: null
    causes: null
  glucose_alone:
    name: joint
    markers:
    - glucose
    mean: time
    random: 1
    scale: ''
    variability: null
    association:
    - value
    - variability
    hazard: ''
    baseline: null
    intervals: null
    entry: null
    causes: null
    inference:
      name: ml
scores: {}
measures: {}
resamples: null
sweep: {}
conditions: []
replicates: 100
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
  - alpha_sigma[sbp]
  - alpha_sigma[glucose]
  - alpha_sigma
out: results/scenarios/two_variable_markers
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
