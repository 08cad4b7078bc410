"""The coordinator's web pages, and the same data as a JSON API."""
