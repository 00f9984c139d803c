"""What makes the engine faster on a CPU. None of it changes how requests are laid out."""
