_target_: simstudy.estimators.baseline_weibull.baseline_weibull
hazard: male
