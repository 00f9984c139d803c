"""Show analyses: in the terminal, as one HTML file, and as exports."""
