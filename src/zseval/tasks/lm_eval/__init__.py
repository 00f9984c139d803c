"""lm-eval's tasks as benchmarks. lm-eval loads the data and builds the requests."""
