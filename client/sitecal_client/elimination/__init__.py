"""Eliminating ambiguous tiles: the frozen filter, and the sample that it is fitted on."""
