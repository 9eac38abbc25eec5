"""Likelihoods. No pandas, no I/O."""
