"""Formats: template files that turn an item into requests."""
