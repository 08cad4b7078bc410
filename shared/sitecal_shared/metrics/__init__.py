"""Metrics, computed from tables that sites can sum."""
