"""The likelihood of any joint model, in NumPy. Equation numbers are those of docs/numerics.md."""
