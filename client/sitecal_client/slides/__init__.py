"""Whole slides and patches: finding them, finding their tissue, and reading its tiles."""
