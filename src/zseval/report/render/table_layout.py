"""Fit a table into a fixed width, for the terminal and for LaTeX. The page leaves that to CSS."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from zseval.analysis.run.analysis import Analysis

WidthOf = Callable[[str], float]

# A line may end after a space, a slash or a hyphen, but not in "-1.5", "5-shot", "COPA-like" or
# "ARC-e". An interval breaks only after its "to".
_BREAK = re.compile(r"(?<= )(?!to [+-]?\d)|(?<=/)|(?<=\w-)(?!shot|like)(?=\w\w)")


class ColumnSize(NamedTuple):
    least: float  # with its heading and its rows wrapped
    rows: float  # with only its heading wrapped
    whole: float  # with nothing wrapped


def short_labels(analyses: Sequence[Analysis]) -> dict[str, str]:
    """Map a label such as "google/flan-t5-xl" to "flan-t5-xl", if no other then reads the same."""
    endings = [analysis.label.rpartition("/")[2] for analysis in analyses]
    short = {}
    for analysis, ending in zip(analyses, endings, strict=True):
        is_checkpoint = analysis.info.step is not None  # whose folder says what it is a step of
        if ending and ending != analysis.label and endings.count(ending) == 1 and not is_checkpoint:
            short[analysis.label] = ending
    return short


def pieces(text: str, widest: float, width_of: WidthOf) -> Iterator[str]:
    """Split a text wherever a line may end. A word that is wider than `widest` is cut up."""
    for word in _BREAK.split(text):
        piece = ""
        for character in word:
            if piece and width_of((piece + character).rstrip()) > widest:
                yield piece
                piece = ""
            piece += character
        yield piece


def wrapped(text: str, width: float, width_of: WidthOf) -> list[str]:
    """Break a text into lines of at most this width."""
    if width_of(text) <= width:
        return [text]
    lines = [""]
    for piece in pieces(text, width, width_of):
        if lines[-1] and width_of((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def column_size(
    heading: Sequence[str], texts: Sequence[str], longest_word: float, width_of: WidthOf
) -> ColumnSize:
    """Measure a column by the lines of its heading and of its rows."""
    least = 0.0
    for text in {*heading, *texts}:
        for piece in pieces(text, longest_word, width_of):
            least = max(least, width_of(piece.rstrip()))
    rows = max([least, *map(width_of, texts)])
    if rows > 2 * longest_word:  # running text, which would be a very tall strip of single words
        least = max(least, longest_word)
    return ColumnSize(least, rows, max([rows, *map(width_of, heading)]))


def fits(sizes: Mapping[int, ColumnSize], room: float, gap: float) -> bool:
    """Whether these columns can stand side by side, with all their text wrapped."""
    return sum(size.least + gap for size in sizes.values()) - gap <= room


def fits_unwrapped(sizes: Mapping[int, ColumnSize], room: float, gap: float) -> bool:
    """Whether these columns can stand side by side, with only their headings wrapped."""
    return sum(size.rows + gap for size in sizes.values()) - gap <= room


def parts(
    sizes: Mapping[int, ColumnSize], labels: int, room: float, gap: float
) -> list[dict[int, ColumnSize]]:
    """Split the columns into as few parts as fit. Each part starts with the labels again."""
    label_sizes = {column: size for column, size in sizes.items() if column < labels}
    all_parts = [dict(label_sizes)]
    for column, size in sizes.items():
        if column in label_sizes:
            continue
        has_figures = len(all_parts[-1]) > len(label_sizes)
        if has_figures and not fits({**all_parts[-1], column: size}, room, gap):
            all_parts.append(dict(label_sizes))
        all_parts[-1][column] = size
    return all_parts


def widths(sizes: Mapping[int, ColumnSize], room: float, gap: float) -> dict[int, float]:
    """Share the room out: first so that rows need not wrap, and then so that headings need not."""
    shares = {column: size.least for column, size in sizes.items()}
    spare = room + gap - sum(share + gap for share in shares.values())
    if spare < 0:  # not even the words fit, so all columns shrink and their words are cut
        scale = 1 + spare / sum(shares.values())
        return {column: share * scale for column, share in shares.items()}

    # The columns that need least are served first, and the others share what is left.
    by_need = sorted(sizes, key=lambda column: sizes[column].rows - shares[column])
    for served, column in enumerate(by_need):
        need = sizes[column].rows - shares[column]
        extra = min(need, spare // (len(by_need) - served))
        shares[column] = sizes[column].rows if extra == need else shares[column] + extra
        spare -= extra
    for column in sorted(sizes, key=lambda column: sizes[column].whole - shares[column]):
        need = sizes[column].whole - shares[column]
        if need <= spare:
            shares[column] = sizes[column].whole
            spare -= need
    return shares
