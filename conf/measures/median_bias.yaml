_target_: simstudy.measures.extra.median_bias
