_target_: simstudy.estimators.joint.joint_model
slope: true
correlated: false
