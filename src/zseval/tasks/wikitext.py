"""WikiText's rows as the benchmarks that people report: by article, joined, and as one file."""

import re
from collections.abc import Sequence

from zseval.types import Item, Record

# An article starts at " = Title = ". A section's heading has more signs, as in " = = Life = = ".
_ARTICLE_START = re.compile(r"\n(?= = [^=\n].* = \n)")
_MARKS_INSIDE_WORDS = "-,."  # WikiText writes "well-known" as "well @-@ known"
_PUNCTUATION = ":;.!?,"
_PAIRED_MARKS = ("()", "[]", "{}", '""', "''")
_LAST_REPLACEMENTS = {
    "= = = =": "====",
    "= = =": "===",
    "= =": "==",
    " ° ": "°",
    " \n": "\n",
    "\n ": "\n",
    " N ": " 1 ",
    " 's": "'s",
}


def _authors_file(rows: Sequence[Record]) -> str:
    """Rebuild wiki.test.raw, whose blank lines hold a space."""
    return "".join(row["text"] or " \n" for row in rows)


def articles(rows: Sequence[Record]) -> list[Item]:
    pages = _ARTICLE_START.split(_authors_file(rows))
    return [Item(page, (), 0) for page in pages if page.strip()]


def whole_file(rows: Sequence[Record]) -> list[Item]:
    return [Item(_authors_file(rows), (), 0)]


def joined(rows: Sequence[Record]) -> list[Item]:
    """Make one document of all the rows, as papers on quantisation do."""
    return [Item("\n\n".join(row["text"] for row in rows), (), 0)]


def cleaned(article: str) -> str:
    """Take out the spaces that WikiText puts around punctuation, with lm-eval's result."""
    text = article.replace("s '", "s'")
    for mark in _MARKS_INSIDE_WORDS:
        text = text.replace(f" @{mark}@ ", mark)
    for mark in _PUNCTUATION:
        text = text.replace(f" {mark} ", f"{mark} ")
    for marks in _PAIRED_MARKS:
        opening, closing = map(re.escape, marks)
        text = re.sub(rf"({opening})\s*([^{closing}]*?)\s*({closing})", r"\1\2\3", text)
    for old, new in _LAST_REPLACEMENTS.items():
        text = text.replace(old, new)
    return text
