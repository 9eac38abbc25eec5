# A DASH-like trial (Edwards and Simpson 2014): the bias and coverage of the degree-9 mixed model.
dgp: {name: dash}
estimators:
  poly_lmm: {period: period, only_period: baseline}              # the paper's Table 1
  poly_lmm_trial: {name: poly_lmm, period: period, group: diet}  # its equation 7 and Table 3
  poly_scores: {}                                                # subjects' areas, and the 90% band
