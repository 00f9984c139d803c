"""A report as terminal output, a page, LaTeX, Markdown or another file."""
