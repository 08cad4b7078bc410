"""Repeated, cross-hospital validation studies on one machine."""
