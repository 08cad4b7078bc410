"""Four synthetic hospitals."""
