"""GGUF files, scored with llama.cpp's own arithmetic."""
