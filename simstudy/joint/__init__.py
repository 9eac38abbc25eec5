"""The joint model: its specification, parameters, likelihood and fit. docs/numerics.md states the method."""
