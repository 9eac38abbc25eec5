_target_: simstudy.estimators.two_stage.mixed_model
slope: true
correlated: false
