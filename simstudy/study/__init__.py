"""Seeds, chunks and workers."""
