"""What stands in for a model's layers while a batch runs."""
