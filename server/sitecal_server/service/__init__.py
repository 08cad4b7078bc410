"""The running coordinator, and what its operator can ask of it."""
