"""Intervals, paired tests and verdicts. docs/statistics.md has the formulas.

No measure is known here by name.
"""
