# How `fit` reads data for a built-in estimator and reports on it. Any other estimator has the default family.
default: simstudy.families.survival.Survival
poly_lmm: simstudy.ambulatory.report.family.Recordings
