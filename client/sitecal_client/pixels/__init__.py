"""Models that learn from images, and not from stored embeddings."""
