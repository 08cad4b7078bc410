"""The table that sites publish under their names, and what keeps small cells out of it."""
