"""`sitecal coordinator`: the commands of whoever runs a study."""
