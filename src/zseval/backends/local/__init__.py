"""Scoring in this process, with torch."""
