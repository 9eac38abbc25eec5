"""Scenario and overrides to checked conditions."""
