"""Uncertainty and out-of-domain scores, for patients and for tiles."""
