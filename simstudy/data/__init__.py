"""The cohort, and formulas over its columns."""
