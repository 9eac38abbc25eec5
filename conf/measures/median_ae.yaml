_target_: simstudy.measures.extra.median_absolute_error
