"""Every request that a run needs, and samples of them."""
