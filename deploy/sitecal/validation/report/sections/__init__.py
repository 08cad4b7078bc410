"""Each module answers one question, as a function from findings to a section."""
