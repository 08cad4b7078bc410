"""Login and the page frame, for the dashboard and the worklist."""
