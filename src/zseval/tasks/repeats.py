"""When two items are the same question."""

import html
import re
import unicodedata
from dataclasses import replace
from typing import NamedTuple

from zseval.tasks.joining import without_wikihow_markup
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


def keys_as_scored(item: Item) -> set[QuestionKey]:
    """Return the item's key, and its key without a heading such as "Making tea: ".

    Built-in HellaSwag items have such a heading, and the same rows in a user's file do not.
    """
    keys = {question_key(item)}
    _, colon, rest = item.question.partition(": ")
    if colon:
        keys.add(question_key(replace(item, question=rest)))
    return keys


def keys_as_example(example: Item) -> set[QuestionKey]:
    """Return the example's key, and its key once it is cleaned as built-in HellaSwag items are.

    That cleaning removes all text in square brackets, and not only WikiHow's tags.
    """
    cleaned = replace(
        example,
        question=without_wikihow_markup(example.question),
        options=tuple(map(without_wikihow_markup, example.options)),
    )
    return {question_key(example), question_key(cleaned)}
