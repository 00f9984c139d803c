"""When two items are the same question."""

import html
import re
import unicodedata
from dataclasses import replace
from typing import NamedTuple

from zseval.types import Item

# Only paired marks count as markup. "What does <b> do?" and "2 * 3" are about their signs.
_PAIRED_TAG = re.compile(r"<(\w+)[^<>]*>(.*?)</\1>", re.DOTALL)
_PAIRED_MARK = re.compile(r"(?<!\w)(\*{1,3}|`|__)(?=\S)(.+?)(?<=\S)\1(?!\w)")
_LINE_BREAK_TAG = re.compile(r"<br ?/?>")
_WIKIHOW_TAG = re.compile(r"\[(header|title|step|substeps)\]")


class QuestionKey(NamedTuple):
    text: str  # the passage and the question
    options: tuple[str, ...]  # sorted, each once


def comparable_text(text: str) -> str:
    """Return the text without its case, its spaces and its HTML, Markdown or WikiHow markup."""
    text = unicodedata.normalize("NFC", html.unescape(text)).casefold().strip()
    # HellaSwag's standard cleaning writes a full stop in place of this one tag.
    text = _WIKIHOW_TAG.sub("", text.replace(" [title]", ". "))
    text = _LINE_BREAK_TAG.sub("", text)
    while _PAIRED_TAG.search(text):  # tags may stand inside one another
        text = _PAIRED_TAG.sub(r"\2", text)
    text = _PAIRED_MARK.sub(r"\2", text)
    return "".join(text.split())


def question_key(item: Item) -> QuestionKey:
    """Return a key that is equal for items with the same question and the same set of options.

    The options' order, case, spacing and markup do not count. Nor does which option is right.
    """
    options = {comparable_text(option) for option in item.options}
    text = comparable_text(item.context) + comparable_text(item.question)
    return QuestionKey(text, tuple(sorted(options)))


def key_without_heading(item: Item) -> QuestionKey:
    """Return the item's key as it would be without a heading such as "Making tea: ".

    Built-in HellaSwag items have such a heading, and the same rows in a user's file do not.
    """
    _, colon, rest = item.question.partition(": ")
    return question_key(replace(item, question=rest) if colon else item)
