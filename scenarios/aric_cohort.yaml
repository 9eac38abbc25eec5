description: >-
  A cohort of the ARIC study's size, with six covariates and random slopes.
# The hazard coefficients are rounded from Table 3 of Barrett et al. (2019), with smoking and diabetes coded
# so that they raise the risk. The other values are plausible for such a cohort, and are not published.
dgp:
  name: location_scale
  n_subjects: 13161
  truncate: true
  last_visit: 9
  gap_sd: 0.25
  dropout: 0.07
  follow_up: 25
  censoring_rate: 0.01
  event_rate: 0.17
  tau_1: 0.8
  rho_01: -0.1
  rho_1sigma: 0.2
  alpha_0: 0.014
  alpha_sigma: 0.06
  alpha_1: 0
  covariates:
    age: {mean: 54, sd: 5.7}
    male: {probability: 0.44}
    diabetes: {probability: 0.1}
    smoker: {probability: 0.25}
    cholesterol: {mean: 5.5, sd: 1.1}
    hdl: {mean: 1.35, sd: 0.4}
  covariate_correlations:
    hdl: {male: -0.5, diabetes: -0.25}
    age: {diabetes: 0.2, cholesterol: 0.15}
  mu_0: 76
  beta: {time: 0.9, age: 0.75, male: 1.5, diabetes: 7, smoker: -2, cholesterol: 0.6, hdl: 0}
  gamma: {age: 0.08, male: 0.3, diabetes: 0.74, smoker: 0.44, cholesterol: 0.13, hdl: -0.41}
estimators:
  naive: {hazard: &risk_factors age + male + diabetes + smoker + cholesterol + hdl}
  lmm4: {mean: *risk_factors, hazard: *risk_factors}
  jm4: {mean: *risk_factors, hazard: *risk_factors}
report:
  parameters: [alpha_0, alpha_sigma, alpha_1, "gamma[age]", "gamma[male]", "gamma[diabetes]", "gamma[smoker]",
    "gamma[cholesterol]", "gamma[hdl]"]
