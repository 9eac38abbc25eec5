"""What `fit` reports about a cohort with events."""
