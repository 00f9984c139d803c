"""Scoring through a running inference server."""
