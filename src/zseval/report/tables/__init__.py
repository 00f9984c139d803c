"""The tables, before they are drawn in any medium."""
