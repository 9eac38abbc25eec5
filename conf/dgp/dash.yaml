_target_: simstudy.dgp.dash.dash
