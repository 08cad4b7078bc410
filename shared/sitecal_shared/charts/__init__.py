"""Each figure, drawn once, as SVG."""
