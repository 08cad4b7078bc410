"""Forgetting a patient, wherever the site keeps them."""
