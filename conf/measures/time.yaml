_target_: simstudy.measures.extra.time
