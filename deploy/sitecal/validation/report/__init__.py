"""A validation study in words, tables and figures."""
