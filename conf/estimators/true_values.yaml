_target_: simstudy.estimators.two_stage.true_values
