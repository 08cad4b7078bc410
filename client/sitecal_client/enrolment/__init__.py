"""Joining a coordinator, renewing keys, and leaving."""
