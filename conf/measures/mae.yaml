_target_: simstudy.measures.extra.mean_absolute_error
