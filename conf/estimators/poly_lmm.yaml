_target_: simstudy.ambulatory.poly_lmm.poly_lmm
