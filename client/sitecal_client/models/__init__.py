"""Heads: a pooling with an output layer."""
