"""Tests of a fitted model against its own data."""
