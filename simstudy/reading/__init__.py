"""Users' files to cohorts and estimates."""
