"""Read lm-eval's logs as runs."""
