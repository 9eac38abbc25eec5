_target_: simstudy.ambulatory.poly_scores.poly_scores
