"""Folding: the layers that treat each slot by itself compute each distinct prefix only once."""
