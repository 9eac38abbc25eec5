scenario: multimarker
description: 'Tables 4-6 of the Jackson Heart Study paper: three markers, each with
  its own event time.'
dgp:
  name: multimarker
  n_subjects: 1000
  n_measurements: 7
  truncate: false
  n_markers: 3
  markers: null
  beta:
    Intercept:
    - 3.7
    - 4.0
    - 5.0
    time:
    - -1.0
    - 1.0
    - 1.0
    male:
    - 0.5
    - -0.5
    - -0.5
  sigma:
  - 0.8
  - 1.0
  - 1.0
  d:
  - 0.7
  - 0.5
  - 0.5
  d_slope: 0.0
  rho:
  - -0.5
  - 0.6
  - 0.3
  events: each
  theta:
  - -0.8
  - 0.6
  - -0.5
  theta_slope: 0.0
  xi:
    Intercept: 5.0
    male: -0.5
  baseline: weibull
  alpha: 0.5
  event_rate: null
  censoring: second_draw
  follow_up: null
  censoring_rate: 0.0
  censoring_curve: null
  covariates:
    male:
      probability: 0.5
  covariate_correlations: null
  mean: null
  hazard: null
  last_visit: null
  visit_times: null
  gap_sd: 0.0
  dropout: 0.0
  missing: null
  missing_rate: null
  missing_strength: 0.7
  missing_driver: null
  unmeasured: 0.0
estimators:
  pairwise:
    name: pairwise
    mean: time + male
    hazard: male
    baseline: weibull
    slopes: false
    entry: null
    causes: null
    reuse_event: false
  full:
    name: full
    mean: time + male
    hazard: male
    baseline: weibull
    slopes: false
    entry: null
    causes: null
    reuse_event: false
    inference:
      name: ml
  baseline_weibull:
    name: baseline_weibull
    hazard: male
    baseline: weibull
    entry: null
    causes: null
scores: {}
measures: {}
resamples: null
sweep: {}
conditions: []
replicates: 1000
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
  - theta[y1]
  - theta[y2]
  - theta[y3]
out: results/multimarker
jobs: null
backend:
  name: loky
device: cpu
batch: null
timeout: null
give_up_after: 20
refit: false
prune: false
plugin_folder: null
