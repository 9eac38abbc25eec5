"""The reader and the report that `fit` uses for cohorts with events, and what other families share."""
