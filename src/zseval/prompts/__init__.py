"""Formats and rules, and the plan of requests that a grid of them needs."""
