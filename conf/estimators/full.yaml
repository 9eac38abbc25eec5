_target_: simstudy.estimators.multimarker.full
mean: time + male
hazard: male
