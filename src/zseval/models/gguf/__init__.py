"""GGUF files, which llama.cpp reads in a process of its own."""
