"""A faster likelihood for the commonest models, compiled by JAX."""
