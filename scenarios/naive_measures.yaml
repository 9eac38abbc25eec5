description: >-
  The size (alpha_sigma 0) and power of the usual within-subject measures of variability, beside the models.
dgp: {name: location_scale, truncate: true}
estimators:
  sd: {name: naive}
  cv: {name: naive, measure: cv}
  arv: {name: naive, measure: arv}
  range: {name: naive, measure: range}
  vim: {name: naive, measure: vim}
  lmm2: {}
  jm2: {}
sweep:
  dgp.alpha_sigma: [0, 0.05]
  dgp.n_measurements: [4, 10]
report:
  parameters: [alpha_sigma, alpha_cv, alpha_arv, alpha_range, alpha_vim]
  measures: [mean, sd, power]
  split: []
  sections: [dgp.alpha_sigma, dgp.n_measurements]
  rows: [estimator, parameter]
