_target_: simstudy.dgp.multimarker.multimarker
