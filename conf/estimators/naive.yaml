_target_: simstudy.estimators.two_stage.naive
