_target_: simstudy.estimators.general.joint
