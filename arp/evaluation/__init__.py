"""Scoring, its statistics, the work directory and the report."""
