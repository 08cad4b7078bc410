"""What sites and the coordinator both use. NumPy only: nothing here imports torch."""
