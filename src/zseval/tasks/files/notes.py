"""The lines that tell a user how their file was read."""

from collections.abc import Sequence

from zseval.tasks.catalog import CATALOG
from zseval.tasks.files.cells import column_key
from zseval.tasks.files.layout import Layout, Shape
from zseval.types import BLANK, Item

_REORDERED = "and ordered the options by a hash, so that position tells nothing"


def _shape_note(layout: Layout) -> str | None:
    options = ", ".join(layout.spelt(*layout.options))
    if layout.shape is Shape.RIGHT_AND_WRONG:
        return (
            f"read {layout.spelt(layout.answer)[0]} as right and {options} as wrong, {_REORDERED}"
        )
    if layout.shape is Shape.LAST_WORD:
        return "cut each text at its last space, as LAMBADA's are, and the last word is scored"
    if layout.shape is Shape.SCORE_MAP:
        return f"read the option that scores 1 as right, {_REORDERED}"
    if layout.shape is Shape.IN_THE_QUESTION:
        return "read the options from the question's last lines"
    if layout.shape is Shape.SENTENCE_STARTS:
        return f"read each row as a sentence with a blank where its {options} differ"
    return None


def layout_notes(layout: Layout) -> list[str]:
    """Say what was inferred from the columns, and which of them go unused."""
    notes = []
    if note := _shape_note(layout):
        notes.append(note)
    if not layout.question:
        notes.append("it has no question, so each whole sentence is scored after an empty context")
    if layout.context == "text":
        notes.append(f"read the column {layout.names['text']} as a passage before the question")
    if layout.unused:
        noun = "column" if len(layout.unused) == 1 else "columns"
        notes.append(f"not using the {noun} {', '.join(layout.unused)}")
    for name, entry in CATALOG.items():
        if entry.telltale and all(column_key(key) in layout.names for key in entry.telltale):
            notes.append(f"it has {entry.title}'s columns; -b {name} gives the standard prompt")
    return notes


def item_notes(items: Sequence[Item], layout: Layout, kind: str | None) -> list[str]:
    """Say which words were added to the items, and where another kind may have been meant."""
    notes = []
    if causal := [item for item in items if item.asks_for]:
        notes.append(
            f"where the column {layout.names[layout.question]} says cause or effect, the question "
            f"is asked in English, as in {causal[0].question!r}; for another wording, write the "
            "question itself in that column"
        )
    if kind is not None:
        return notes
    if 2 * sum(_has_one_blank(item.question) for item in items) > len(items):
        notes.append("its sentences are asked as questions; --kind blank fills in their blanks")
    elif layout.options and layout.options[0].startswith("ending"):
        notes.append("its texts are asked as questions; --kind completion scores their endings")
    return notes


def _has_one_blank(sentence: str) -> bool:
    """Whether one word is only underscores. A name such as max_length is no blank."""
    words = [word.strip(".,;:!?\"'") for word in sentence.split()]
    return sum(set(word) == {BLANK} for word in words) == 1
