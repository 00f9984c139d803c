"""Ma's study (arXiv:2304.06962): its published accuracies, and a replay of its conditions."""
