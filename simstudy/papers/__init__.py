"""The published tables: their studies, their layouts, and our figures beside theirs."""
