"""Who may call the coordinator: invitations, keys and certificates."""
