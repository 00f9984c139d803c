"""Accuracies, paired tests and findings, from stored scores alone. See docs/statistics.md."""
