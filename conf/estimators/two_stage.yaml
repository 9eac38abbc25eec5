_target_: simstudy.estimators.general.two_stage
