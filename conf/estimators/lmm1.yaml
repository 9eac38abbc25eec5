_target_: simstudy.estimators.two_stage.mixed_model
slope: false
correlated: false
