"""How the pieces of a sentence are cleaned and joined, and where a blank cuts it for scoring."""

import re

from zseval.types import BLANK

_WRITTEN_WITHOUT_SPACES = re.compile(
    "["
    "\u0e00-\u0fff"  # Thai, Lao and Tibetan
    "\u1000-\u109f\u1780-\u17ff"  # Burmese and Khmer
    "\u3000-\u312f\u31f0-\u31ff"  # Chinese and Japanese punctuation, kana and bopomofo
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Chinese characters
    "\uff01-\uff9f"  # full-width signs and half-width kana
    "]"
)


def space_between(left: str, right: str) -> str:
    """Return the space that joins two texts: none inside a script such as Chinese or Thai."""
    if _WRITTEN_WITHOUT_SPACES.match(left[-1:]) and _WRITTEN_WITHOUT_SPACES.match(right[:1]):
        return ""
    return " "


def space_after_passage(passage: str, question: str) -> str:
    """Return what stands between a passage, which may be empty, and its question."""
    return space_between(passage, question) if passage else ""


def without_wikihow_markup(text: str) -> str:
    """Remove headings in square brackets from HellaSwag's text, by lm-eval's steps in its order."""
    text = text.strip().replace(" [title]", ". ")
    text = re.sub(r"\[.*?\]", "", text)
    return text.replace("  ", " ")


def ends_in_blank(sentence: str) -> bool:
    """Whether no letter or digit follows the blank, as in "The capital of France is _."."""
    _, _, after = sentence.partition(BLANK)
    return not any(character.isalnum() for character in after)


def cut_for_scoring(sentence: str, option: str, start: str | None = None) -> tuple[str, str]:
    """Fill the blank with the option, and return the part that is given and the part to score.

    "The _ barked." gives "The dog" and " barked.". A final full stop tells nothing about the
    option, so "It was a _." gives "It was a" and " dog.".

    `start` replaces the text before the blank. It never changes the part to score.
    """
    before, _, after = sentence.partition(BLANK)
    if start is None:
        start = before
    if ends_in_blank(sentence):
        space = before.removeprefix(before.rstrip())
        return start.rstrip(), space + option + after
    return start + option, after
