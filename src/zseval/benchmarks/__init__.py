"""The questions: the five benchmarks, the built-in sample, and users' own."""
