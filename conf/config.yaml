# A study's keys and their defaults. A scenario file, and then the command line, change them.
scenario: null  # a name from `simstudy list`, or the path of a YAML file
description: null  # a sentence for the report

# What to simulate
dgp: {}  # the generator, with its settings
estimators: {}  # by label, each with its settings
scores: {}  # functions that judge each fit, with the truth in hand
measures: {}  # functions of a cell's estimates, beside the standard measures
resamples: null  # of their bootstrap; null: 200, falling to 20 in a large study
sweep: {}  # key: [values]; every combination is a condition
conditions: []  # conditions one by one, each crossed with the sweep
replicates: 1000  # for each condition
first_replicate: 1  # to split a study: this run has `replicates` of them, from this number on
precision:  # with mcse set, replicates are added to each condition until it is met
  mcse: null  # the largest Monte Carlo SE allowed
  measure: bias
  parameter: null  # null: all of them
  estimator: null
  max_replicates: 100000
seed: 1  # of all the study's random numbers
common_random_numbers: false  # true: every condition draws from the same random stream

# How to estimate and report
level: 0.95  # of the intervals
inference: ml  # for the estimators that take one
reference: null  # the estimator that others are compared with
report: {}  # the options of the tables and figures

# How to run; none of these changes an estimate
out: null  # null: results/runs/<scenario> from the command line, and no files from Python
jobs: null  # null: one for each core, or one on a GPU
backend: loky  # or dask, for a cluster
device: cpu  # or gpu
batch: null  # whether an estimator may take a whole chunk at once; null: only on a GPU
timeout: null  # seconds allowed for one fit
give_up_after: 20  # stop if an estimator breaks on this many first replicates of every condition; null: never
refit: false  # estimators whose stored fits are discarded, as [lasso]; true: all of them
prune: false  # true: delete whatever is stored in `out` that this study does not use
plugin_folder: null  # where `_target_` modules are looked for; null: beside the scenario file
