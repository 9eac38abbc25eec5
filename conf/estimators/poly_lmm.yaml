_target_: simstudy.estimators.poly_lmm.poly_lmm
