name: nuts
chains: 2
warmup: 60  # for each chain; short, as chains start at the maximum with its curvature as the metric
draws: 500  # for each chain
target_acceptance: 0.8
# A fit fails past any of these limits.
max_r_hat: 1.05
min_ess: 100
max_divergent: 0.02  # share of draws
priors:
  # On the data's own scale. null: the paper's 100, widened where the data's units need it.
  coefficient_sd: null  # coefficients are normal with mean 0 and this SD
  sd_upper: null  # SDs are uniform from 0 to this
