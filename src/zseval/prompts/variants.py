"""Restyles of `cloze` and `letters` that change nothing that a reader would call meaning."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.prompts.sandbox import compile_snippet
from zseval.prompts.template import Template
from zseval.tasks.examples import shuffled

REWORDED = ("cloze", "letters")


class Style(NamedTuple):
    question_label: str
    answer_label: str
    case: Callable[[str], str]
    separator: str  # after a label
    joint: str  # between the fields
    mark: str  # before an option; {} is its symbol
    symbol: str  # a Jinja expression of `letter`


_MARKS = (
    ("{}.", "letter"),
    ("({})", "letter"),
    ("{})", "letter | lower"),
    ("{}.", "letters.index(letter) + 1"),
)
# The first is the style of the built-in formats.
_STYLES = [
    Style(question, answer, case, separator, joint, *mark)
    for question, answer, case, separator, joint, mark in product(
        ("Question", "Q", "Problem"),
        ("Answer", "A", "Response"),
        (str.title, str.upper, str.lower),
        (": ", " : ", " - ", ":\n"),
        ("\n", "\n\n", " "),
        _MARKS,
    )
]


def _strings(base: str, item_kind: str, style: Style) -> dict[str, str]:
    """Return the template strings of `cloze` or `letters` in this style."""
    asking = style.case(style.question_label) + style.separator + "{{ question }}" + style.joint
    # A space after the answer's label belongs to the continuation.
    answering = style.case(style.answer_label) + style.separator.rstrip(" ")
    space = " " if style.separator.endswith(" ") else ""
    if base == "cloze":
        return {
            "context": asking + answering,
            "domain": answering,
            "continuation": space + "{{ option }}",
        }
    if item_kind == "completion":
        asking = "{{ question }}" + f"{style.joint}Choose the best continuation:{style.joint}"
    symbol = "{{ " + style.symbol + " }}"
    indent = " " if style.joint.endswith("\n") else ""
    option = indent + style.mark.format(symbol) + " {{ options[loop.index0] }}"
    options = "{% for letter in letters %}" + option + style.joint + "{% endfor %}"
    return {"context": asking + options + answering, "continuation": space + symbol}


def _template(name: str, strings: Mapping[str, str]) -> Template:
    known = {"question", "options", "letters", "option", "letter"}
    snippets: dict[str, Any] = {
        key: compile_snippet(text, name, line=1, is_block=False, known=known)
        for key, text in strings.items()
    }
    return Template("joint", **snippets)


@cache
def variants_of(base: str, item_kind: str, count: int, seed: int) -> dict[str, Template]:
    """Return rewordings by name, distinct from each other and from the base.

    A larger count starts with the same ones, so that it finds their scores in the cache.
    """
    if base == "cloze" and item_kind != "question":  # it is then the item's text, with no label
        return {}
    base_strings = _strings(base, item_kind, _STYLES[0])
    drawn: list[dict[str, str]] = []
    for style in shuffled(_STYLES, f"variants {seed}"):
        if len(drawn) == count:
            break
        strings = _strings(base, item_kind, style)
        if strings != base_strings and strings not in drawn:
            drawn.append(strings)
    if len(drawn) < count:
        raise InputError(f"{base} has only {len(drawn)} variants. Lower --variants.")
    names = [f"{base}~{number}" for number in range(1, count + 1)]
    return {name: _template(name, strings) for name, strings in zip(names, drawn, strict=True)}
