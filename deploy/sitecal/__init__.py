"""sitecal"""
