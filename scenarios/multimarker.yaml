description: >-
  Tables 4-6 of the Jackson Heart Study paper: three markers, each with its own event time.
dgp: {name: multimarker}
estimators: {pairwise: {}, full: {}, baseline_weibull: {}}
report: {parameters: ["theta[y1]", "theta[y2]", "theta[y3]"]}
