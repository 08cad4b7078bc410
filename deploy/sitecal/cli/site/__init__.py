"""`sitecal site`: a hospital's commands."""
