"""What holds a model and its fast paths against plain forward passes."""
