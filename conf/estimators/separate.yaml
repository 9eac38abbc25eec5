_target_: simstudy.estimators.multimarker.separate
mean: time + male
hazard: male
