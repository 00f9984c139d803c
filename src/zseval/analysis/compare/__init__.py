"""Systems side by side: what they share, what differs, and whether that passes."""
