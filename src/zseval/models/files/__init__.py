"""Where a stored model's files are, and which of them hold what."""
