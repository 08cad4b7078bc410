"""Atomic writes and versioned documents."""
