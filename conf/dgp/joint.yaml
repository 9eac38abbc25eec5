_target_: simstudy.dgp.joint.joint
