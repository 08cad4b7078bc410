"""Migrations of enrolment.sqlite."""
