"""Risks for new subjects from a fitted model, which is kept as plain data, and their accuracy."""
