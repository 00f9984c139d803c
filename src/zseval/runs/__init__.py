"""A plan and its scores as a stored run, and the folders that hold runs."""
