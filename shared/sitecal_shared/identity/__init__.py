"""Keys, the roster and TLS certificates."""
