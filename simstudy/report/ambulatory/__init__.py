"""What `fit` reports about 24-hour recordings."""
