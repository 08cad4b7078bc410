"""A study's results for people: one HTML file, and a table for the terminal."""
