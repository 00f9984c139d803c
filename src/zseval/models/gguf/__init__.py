"""GGUF files: what they say, whether they can be built, and their tokenizers."""
