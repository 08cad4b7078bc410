"""Conformal thresholds, risk control and the out-of-domain gate, as pure functions."""
