_target_: simstudy.estimators.joint.joint_model
slope: false
correlated: false
