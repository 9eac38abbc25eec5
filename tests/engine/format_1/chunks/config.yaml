scenario: format_1
description: null
dgp:
  _target_: format_1_plugins.draw
estimators:
  mean:
    _target_: format_1_plugins.mean
sweep:
  dgp.n:
  - 5
  - 10
conditions: []
replicates: 10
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
report: {}
out: study
jobs: null
backend:
  name: loky
device: cpu
batch: null
timeout: null
give_up_after: 20
prune: false
plugin_folder: null
