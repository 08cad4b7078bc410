"""Daily use: watching for new patients, their predictions, the audit and drift."""
