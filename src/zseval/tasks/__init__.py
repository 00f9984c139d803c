"""What is asked: the catalog's benchmarks, the built-in sample, and users' own questions."""
