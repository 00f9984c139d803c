"""From a model's last hidden states to each request's score."""
