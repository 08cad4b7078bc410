"""What a coordinator keeps of its studies, in SQLite."""
