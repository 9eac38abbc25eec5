"""The cohort type, formulas, and the reading of files."""
