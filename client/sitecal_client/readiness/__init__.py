"""Whether a site is ready for a study. Every check only reads."""
