_target_: simstudy.measures.extra.quantile
