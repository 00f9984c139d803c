"""Each situation's answer: its first sentences, and what backs them."""
