"""Runs samples on a Ray cluster. Only `--ray` imports this."""
