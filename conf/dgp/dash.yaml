_target_: simstudy.ambulatory.dash.dash
