"""Pretrained networks that turn tiles into vectors."""
