"""Users' own questions: a file or records become a table, then a layout, then items."""
