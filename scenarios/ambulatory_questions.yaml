# What Edwards and Simpson (2014) leave open, as readings go missing: the size (deeper_dip 0) and power of the
# diet-by-time test under each covariance, and whether the model's area beats the plain 24-hour mean.
# rho 0.45 gives the gap in AIC between the two covariances that their Table 2 shows.
dgp: {name: dash, periods: [intervention], rho: 0.45}
estimators:
  diagonal: {name: poly_lmm, group: diet, covariance: diagonal}
  unstructured: {name: poly_lmm, group: diet, covariance: unstructured}
  poly_scores: {}
sweep:
  dgp.deeper_dip: [0, 0.15]
  dgp.missing_pattern: [scattered, gap]
  dgp.missing_rate: [0, 0.2, 0.4]
