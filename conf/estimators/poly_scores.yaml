_target_: simstudy.estimators.poly_scores.poly_scores
