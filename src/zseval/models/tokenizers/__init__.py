"""Load a tokenizer, and put one interface over any."""
