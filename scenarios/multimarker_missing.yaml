description: >-
  Does pairwise fitting stay unbiased when 40% of later measurements are missing? It depends on why they are.
dgp: {name: multimarker, censoring: administrative, follow_up: 70, missing_rate: 0.4}
estimators: {pairwise: {}, full: {}}
conditions:
  - {label: complete, dgp.missing: none}
  - {label: completely at random, dgp.missing: mcar}
  - {label: own last value, dgp.missing: mar}
  - {label: last value of y1, dgp.missing: mar, dgp.missing_driver: y1}
  - {label: own unseen value, dgp.missing: informative}
report:
  parameters: ["beta[y3,time]", "rho[y2,y3]", "theta[y1]", "theta[y2]", "theta[y3]"]
