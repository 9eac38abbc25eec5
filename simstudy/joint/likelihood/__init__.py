"""The joint likelihood in JAX. Equation numbers are those of docs/numerics.md."""
