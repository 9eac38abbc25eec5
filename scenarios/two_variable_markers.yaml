description: >-
  Two markers vary together, and only the variability of the first raises the hazard. Does the second get the
  blame when each is modelled alone?
replicates: 100
dgp:
  name: joint
  n_subjects: 600
  tau_sigma: 0.4
  markers: [sbp, glucose]
  random: 1
  association: [value, variability]
  alpha_sigma: {sbp: 1.5, glucose: 0}
  correlations: {"sbp:sigma": {"glucose:sigma": 0.6}}
estimators:
  together: &model {name: joint, mean: time, random: 1, association: [value, variability]}
  two_stage: {<<: *model, name: two_stage}
  glucose_alone: {<<: *model, markers: [glucose]}
report: {parameters: ["alpha_sigma[sbp]", "alpha_sigma[glucose]", alpha_sigma]}
