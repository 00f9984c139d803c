"""From text requests to scores, with no torch: tokenising, the cache, and the back-end seam."""
