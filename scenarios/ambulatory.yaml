description: A DASH-like trial of 24-hour blood pressure; bias and coverage of the degree-9 mixed model.
dgp: {name: dash}
estimators:
  poly_lmm: {period: period, only_period: baseline}  # Table 1 of Edwards and Simpson (2014)
  poly_lmm_trial: {name: poly_lmm, period: period, group: diet, recordings: same}  # their equation 7 and Table 3
  poly_scores: {}  # subjects' areas, and the 90% band
report:
  measures: [truth, mean, bias, sd, model_se, coverage]
  parameters: ["beta[Intercept]", "beta[p1]", "beta[p2]", "beta[p3]", "beta[p4]", "beta[p5]", "beta[p6]",
               "beta[p7]", "beta[p8]", "beta[p9]", auc, sigma, "change[control]", "change[fruitveg]",
               "change[dash]", band_share, rmse_area, rmse_mean]
  sections: [estimator]
  rows: [parameter]
  columns: [measure]
