"""Judging a model: metrics, cross-validation, comparisons and the report."""
