description: >-
  How much does variability add to prediction, and does a joint model predict better than two stages or the
  last value?
# Each fit predicts the risk by year 20 for new subjects who are at risk at year 10. The hazard ratios of 0.014
# for the level and 0.06 for the SD are rounded from Table 3 of Barrett et al. (2019), and 0.12 is twice
# that. The other values are those of aric_cohort, in a smaller cohort with two of its covariates.
replicates: 100
dgp:
  name: joint
  n_subjects: 3000
  markers: [sbp]
  n_measurements: 4
  last_visit: 9
  gap_sd: 0.25
  dropout: 0.07
  follow_up: 25
  censoring_rate: 0.01
  event_rate: 0.17
  covariates:
    age: {mean: 54, sd: 5.7}
    smoker: {probability: 0.25}
  random: "1"
  association: [value, variability]
  beta: {Intercept: 80, time: 0.9, age: 0.75}
  tau_0: 15
  mu_sigma: 2
  tau_sigma: 0.5
  rho: 0.5
  alpha_value: 0.014
  gamma: {age: 0.08, smoker: 0.44}
estimators:
  last_value: {hazard: &risk_factors age + smoker}
  naive: {hazard: *risk_factors}
  two_stage: &model {mean: time + age, random: "1", hazard: *risk_factors, association: [value, variability]}
  joint_value: {<<: *model, name: joint, association: value, variability: true}
  joint: *model
scores:
  prediction: {landmark: 10, horizons: 20}
sweep:
  dgp.alpha_sigma: [0.06, 0.12]
reference: joint_value
report: {parameters: [alpha_value, alpha_sigma]}
