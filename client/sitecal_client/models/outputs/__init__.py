"""Output layers: from rows of features to logits, and to doubt about them."""
