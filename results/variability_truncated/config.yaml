scenario: variability_truncated
description: 'Table 2 of Barrett et al. (2019): the event ends a subject''s measurements.'
dgp:
  name: location_scale
  n_subjects: 1500
  truncate: true
  marker: sbp
  mu_0: 120.0
  tau_0: 15.0
  mu_sigma: 2.0
  tau_sigma: 0.5
  rho: 0.5
  tau_1: 0.0
  rho_01: 0.0
  rho_1sigma: 0.0
  error_df: null
  sigma_law: lognormal
  alpha_0: 0.02
  alpha_sigma: 0.05
  alpha_1: 0.0
  gamma_0: null
  event_rate: null
  typical_risk: 0.2
  baseline: weibull
  shape: 2.0
  cuts:
  - 5.0
  - 10.0
  - 15.0
  hazards:
  - 1.0
  - 3.0
  - 5.0
  - 7.0
  follow_up: 20.0
  censoring_rate: 0.0
  censoring_curve: null
  covariates: null
  covariate_correlations: null
  beta: null
  zeta: null
  gamma: null
  mean: null
  scale: null
  hazard: null
  last_visit: 18.0
  visit_times: null
  gap_sd: 0.0
  dropout: 0.0
  missing: null
  missing_rate: null
  missing_strength: 0.7
estimators:
  true_values:
    name: true_values
    hazard: ''
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 0
    second_stage: cox
    second_stage_settings: null
  naive:
    name: naive
    hazard: ''
    measure: sd
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 2
    second_stage: cox
    second_stage_settings: null
  lmm1:
    name: lmm1
    correlated: false
    slope: false
    mean: ''
    scale: ''
    hazard: ''
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 0
    second_stage: cox
    second_stage_settings: null
    inference:
      name: ml
  lmm2:
    name: lmm2
    correlated: true
    slope: false
    mean: ''
    scale: ''
    hazard: ''
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 0
    second_stage: cox
    second_stage_settings: null
    inference:
      name: ml
  jm1:
    name: jm1
    correlated: false
    slope: false
    mean: ''
    scale: ''
    hazard: ''
    baseline: null
    intervals: 15
    criterion: aic
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 0
    inference:
      name: ml
  jm2:
    name: jm2
    correlated: true
    slope: false
    mean: ''
    scale: ''
    hazard: ''
    baseline: null
    intervals: 15
    criterion: aic
    marker: null
    entry: null
    causes: null
    separation: null
    min_measurements: 0
    inference:
      name: ml
scores: {}
measures: {}
resamples: null
sweep:
  dgp.n_measurements:
  - 4
  - 7
  - 10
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
  - alpha_0
  - alpha_sigma
  labels:
    true_values: True values
    naive: Naive
    lmm1: LMM1
    lmm2: LMM2
    jm1: JM1
    jm2: JM2
    dgp.n_measurements: Measurements
out: results/variability_truncated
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
