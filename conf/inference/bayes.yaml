# Importance sampling, and NUTS wherever that fails its checks. The other keys are those of nuts.yaml.
name: bayes
min_ess: 300  # for each reported parameter, by either method
chains: 2
warmup: 60
draws: 750
target_acceptance: 0.8
max_r_hat: 1.05
max_divergent: 0.02
priors:
  coefficient_sd: null
  sd_upper: null
