"""Migrations of accounts.sqlite."""
