_target_: simstudy.estimators.multimarker.pairwise
mean: time + male
hazard: male
