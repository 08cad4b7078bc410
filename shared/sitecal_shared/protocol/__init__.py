"""The steps of a study, their encoding and their masks."""
