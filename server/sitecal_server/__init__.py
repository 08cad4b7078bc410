"""The coordinator's side: it sees only sums, and never imports torch."""
