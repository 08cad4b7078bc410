"""From slides to a folder of bags."""
