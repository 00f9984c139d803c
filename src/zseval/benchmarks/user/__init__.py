"""Users' own questions: a file or records become a table, then a layout, then items."""

from zseval.benchmarks.user.items import read_file, read_records
from zseval.benchmarks.user.options import FileOptions

__all__ = ["FileOptions", "read_file", "read_records"]
