"""The warm site process."""
