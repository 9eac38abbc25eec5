# A study's keys and their defaults. A scenario file, and then the command line, change them.
scenario: null  # a name from `simstudy list`, or the path of a YAML file
description: null

# What to simulate
dgp: {}
estimators: {}
sweep: {}  # key: [values]; every combination is a condition
conditions: []  # conditions one by one, each crossed with the sweep
replicates: 1000
precision:  # with mcse set, replicates are added to each condition until it is met
  mcse: null  # the largest Monte Carlo SE allowed
  measure: bias
  parameter: null  # null: all of them
  estimator: null
  max_replicates: 100000
seed: 1
common_random_numbers: false  # true: every condition draws from the same random stream

# How to estimate and report
level: 0.95
inference: ml
reference: null  # the estimator that others are compared with
report: {}

# How to run; none of these changes an estimate
out: null  # null: results/runs/<scenario> from the command line, and no files from Python
jobs: null  # null: one for each core, or one on a GPU
backend: loky
device: cpu
batch: null  # whether an estimator may take a whole chunk at once; null: only on a GPU
timeout: null  # seconds allowed for one fit
give_up_after: 20  # stop if an estimator breaks on this many first replicates of every condition; null: never
refit: false  # estimators whose stored fits are discarded, as [lasso]; true: all of them
prune: false  # true: delete whatever is stored in `out` that this study does not use
plugin_folder: null  # where `_target_` modules are looked for; null: beside the scenario file
