"""Masks of a structure, such as glands, drawn pixel by pixel."""
