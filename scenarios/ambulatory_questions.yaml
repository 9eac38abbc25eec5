description: >-
  As 24-hour readings go missing: the size and power of the diet-by-time test under each covariance, and the
  model's area against the plain mean.
# This rho gives the gap in AIC between the two covariances that Edwards and Simpson (2014) found.
dgp: {name: dash, periods: [intervention], rho: -0.5}
estimators:
  diagonal: {name: poly_lmm, group: diet, covariance: diagonal}
  unstructured: {name: poly_lmm, group: diet, covariance: unstructured}
  poly_scores: {}
sweep:
  dgp.deeper_dip: [0, 0.25]  # with 0, power is the test's size
  dgp.missing_rate: [0, 0.2, 0.4]
report:
  parameters: [diet_by_time, rmse_area, rmse_mean, band_share]
  measures: [power, mean]
  rows: [dgp.deeper_dip, dgp.missing_rate]
  columns: [estimator, parameter, measure]
