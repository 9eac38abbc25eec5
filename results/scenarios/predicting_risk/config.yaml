scenario: predicting_risk
description: How much does variability add to prediction, and does a joint model predict
  better than two stages or the last value?
dgp:
  name: joint
  n_subjects: 3000
  n_measurements: 4
  truncate: true
  markers:
  - sbp
  causes: null
  entry: null
  association:
  - value
  - variability
  mean: null
  random: '1'
  scale: null
  variability: null
  hazard: null
  beta:
    Intercept: 80
    time: 0.9
    age: 0.75
  tau_0: 15
  tau_1: null
  tau: null
  sigma: null
  mu_sigma: 2
  tau_sigma: 0.5
  zeta: null
  rho_01: null
  rho: 0.5
  rho_1sigma: null
  rho_markers: 0.3
  correlations: null
  alpha_value: 0.014
  alpha_slope: null
  alpha_area: null
  alpha_0: null
  alpha_1: null
  alpha: null
  gamma:
    age: 0.08
    smoker: 0.44
  gamma_0: null
  event_rate: 0.17
  baseline: weibull
  shape: null
  growth: null
  cuts: null
  knots: null
  hazards: null
  follow_up: 25
  censoring_rate: 0.01
  censoring_curve: null
  effects_skewness: 0.0
  effects_df: null
  error_df: null
  sigma_law: lognormal
  resolution: null
  visit_dependence: 0.0
  visits_follow: reading
  visit_driver: null
  covariates:
    age:
      mean: 54
      sd: 5.7
    smoker:
      probability: 0.25
  covariate_correlations: null
  last_visit: 9
  visit_times: null
  gap_sd: 0.25
  dropout: 0.07
  missing: null
  missing_rate: null
  missing_strength: 0.7
  missing_driver: null
  unmeasured: 0.0
estimators:
  last_value:
    name: last_value
    markers: null
    hazard: age + smoker
    entry: null
    causes: null
  naive:
    name: naive
    hazard: age + smoker
    measure: sd
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 2
    second_stage: cox
    second_stage_settings: null
  two_stage:
    name: two_stage
    markers: null
    mean: time + age
    random: '1'
    scale: ''
    variability: null
    association:
    - value
    - variability
    hazard: age + smoker
    entry: null
    causes: null
  joint_value:
    name: joint
    markers: null
    mean: time + age
    random: '1'
    scale: ''
    variability: true
    association: value
    hazard: age + smoker
    baseline: null
    intervals: null
    entry: null
    causes: null
    inference:
      name: ml
  joint:
    name: joint
    markers: null
    mean: time + age
    random: '1'
    scale: ''
    variability: null
    association:
    - value
    - variability
    hazard: age + smoker
    baseline: null
    intervals: null
    entry: null
    causes: null
    inference:
      name: ml
scores:
  prediction:
    landmark: 10
    horizons: 20
measures: {}
resamples: null
sweep:
  dgp.alpha_sigma:
  - 0.06
  - 0.12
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
reference: joint_value
report:
  parameters:
  - alpha_value
  - alpha_sigma
out: results/scenarios/predicting_risk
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
