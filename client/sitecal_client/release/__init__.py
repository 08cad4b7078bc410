"""Frozen pipelines, their calibrations, and prediction."""
