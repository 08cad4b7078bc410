"""Models that this study does not train: another tool's, or a finished study's."""
