"""Rewordings of `cloze` and `letters` that change nothing that a reader would call meaning."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from zseval.errors import InputError
from zseval.prompts.sandbox import compile_snippet
from zseval.prompts.template import Template
from zseval.tasks.examples import shuffled

REWORDED = ("cloze", "letters")


class Wording(NamedTuple):
    question: str
    answer: str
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
_WORDINGS = [
    Wording(question, answer, case, separator, joint, *mark)
    for question, answer, case, separator, joint, mark in product(
        ("Question", "Q", "Problem"),
        ("Answer", "A", "Response"),
        (str.title, str.upper, str.lower),
        (": ", " : ", " - ", ":\n"),
        ("\n", "\n\n", " "),
        _MARKS,
    )
]


def _strings(base: str, kind: str, wording: Wording) -> dict[str, str]:
    asking = wording.case(wording.question) + wording.separator + "{{ question }}" + wording.joint
    answering = wording.case(wording.answer) + wording.separator.rstrip(" ")
    space = " " * wording.separator.endswith(" ")
    if base == "cloze":
        return {
            "context": asking + answering,
            "domain": answering,
            "continuation": space + "{{ option }}",
        }
    if kind == "completion":
        asking = "{{ question }}" + f"{wording.joint}Choose the best continuation:{wording.joint}"
    symbol = "{{ " + wording.symbol + " }}"
    option = (
        " " * wording.joint.endswith("\n")
        + wording.mark.format(symbol)
        + " {{ options[loop.index0] }}"
    )
    options = "{% for letter in letters %}" + option + wording.joint + "{% endfor %}"
    return {"context": asking + options + answering, "continuation": space + symbol}


def _template(name: str, strings: Mapping[str, str]) -> Template:
    known = {"question", "options", "letters", "option", "letter"}
    snippets: dict[str, Any] = {
        key: compile_snippet(text, name, 1, False, known) for key, text in strings.items()
    }
    return Template("joint", **snippets)


@cache
def variants_of(base: str, kind: str, count: int, seed: int) -> dict[str, Template]:
    """Distinct from each other and from the base. A larger count starts with the same ones."""
    if base == "cloze" and kind != "question":  # it is then the item's own text, with no label
        return {}
    seen, drawn = [_strings(base, kind, _WORDINGS[0])], shuffled(_WORDINGS, f"variants {seed}")
    for wording in drawn:
        if len(seen) <= count and (strings := _strings(base, kind, wording)) not in seen:
            seen.append(strings)
    if len(seen) <= count:
        raise InputError(f"{base} has only {len(seen) - 1} variants. Lower --variants.")
    return {f"{base}~{n}": _template(f"{base}~{n}", own) for n, own in enumerate(seen) if n}
