"""What is derived from one run by itself."""
