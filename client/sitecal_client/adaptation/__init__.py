"""Test-time adaptation and its guard."""
