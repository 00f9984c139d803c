"""The figures, and how matplotlib draws them."""
