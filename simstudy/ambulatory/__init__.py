"""24-hour recordings: their reader, generator, mixed model and analysis."""
