"""The pages and the JSON API that `sitecal site run` serves."""
