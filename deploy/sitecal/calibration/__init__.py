"""Calibrating any model's probabilities, and planning how many patients that takes."""
