"""Feature files and the repacked bag store."""
