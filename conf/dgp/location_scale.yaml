_target_: simstudy.dgp.location_scale.location_scale
