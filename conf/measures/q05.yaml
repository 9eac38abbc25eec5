_target_: simstudy.measures.extra.quantile
q: 0.05
