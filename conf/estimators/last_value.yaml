_target_: simstudy.estimators.last_value.last_value
