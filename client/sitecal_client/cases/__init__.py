"""Case tables, cohorts and splits."""
