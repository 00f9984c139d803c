"""Take off what an export or an earlier prompt has added to a whole file's texts.

Each repair takes the drafts and gives them back with a note, or gives None if it has nothing to do.
"""

import base64
import html
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus

from zseval.errors import InputError
from zseval.tasks.files.shapes import Draft, split_off_options
from zseval.types import LETTERS

_NO_BREAK_SPACE = "\u00a0"
_PERCENT_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]+|#[0-9]+|#[xX][0-9A-Fa-f]+);")
_ENTITY_IN_A_WORD = re.compile(rf"\w{_ENTITY.pattern}|{_ENTITY.pattern}\w")
_ABOUT_ENTITIES = re.compile(r"HTML|XML|entity|entities|escape|encod|decod|markup", re.IGNORECASE)
_QUESTION_LABEL = re.compile(r"^(?:Question|QUESTION|Q) ?:\s*(?=\S)", re.MULTILINE)
_ANSWER_LABEL = re.compile(r"(?:\s+(?:Answer|ANSWER)|\s*\n\s*A|(?<=[?.!\"'])\s+A) ?:\Z")
# In each, {} stands for the option's letter or number.
_OPTION_LABEL_STYLES = (
    r"\({}\)",
    r"\[{}\]",
    r"{} ?\)",
    r"{}[.:] ",
    # No space follows here, so a number is no label: "1.5" would lose its "1.".
    r"(?!\d){}[.:\uff0e\uff1a\u3001]",  # also a full-width stop or colon, or the Chinese list comma
    r"\uff08{}\uff09",  # in full-width brackets
)
_NUMBERS = [str(number) for number in range(1, len(LETTERS) + 1)]


class Repaired(NamedTuple):
    drafts: list[Draft]
    note: str


def _texts(draft: Draft) -> list[str]:
    return [draft.question, draft.context, *draft.options]


def _with_each_text(draft: Draft, decode: Callable[[str], str]) -> Draft:
    return replace(
        draft,
        question=decode(draft.question).strip(),
        context=decode(draft.context).strip(),
        group=decode(draft.group),
        options=[decode(option).strip() for option in draft.options],
        answer=decode(draft.answer).strip() if isinstance(draft.answer, str) else draft.answer,
    )


def _is_most(count: int, drafts: Sequence[Draft]) -> bool:
    return 2 * count > len(drafts)


def _has_whitespace(draft: Draft) -> bool:
    return any(re.search(r"\s", text) for text in _texts(draft))


def without_percent_escapes(drafts: Sequence[Draft]) -> Repaired | None:
    """Decode a file in the style of a URL: it has no space, and most questions have an escape."""
    escaped = [draft for draft in drafts if _PERCENT_ESCAPE.search(draft.question)]
    if not _is_most(len(escaped), drafts) or any(map(_has_whitespace, drafts)):
        return None
    # Chinese has no spaces either, and may ask about one escape among its own characters.
    if not all(draft.question.isascii() for draft in drafts):
        return None
    # Where a space is written as %20, a plus is a plus. Otherwise it is a space.
    decode = unquote if any("%20" in draft.question for draft in drafts) else unquote_plus
    try:
        decoded = [
            _with_each_text(draft, lambda text: decode(text, errors="strict")) for draft in drafts
        ]
    except UnicodeDecodeError as error:
        raise InputError(
            "its text is percent-encoded, but not from UTF-8. Save it as plain text."
        ) from error
    return Repaired(decoded, "its text is percent-encoded, as in a URL, and was decoded")


def _has_only_no_break_spaces(text: str) -> bool:
    return _NO_BREAK_SPACE in text and " " not in text


def with_plain_spaces(drafts: Sequence[Draft]) -> Repaired | None:
    """Mend sentences whose every space is a no-break one, as pasting from a web page can leave.

    A no-break space among plain ones, as before a French question mark, is meant, and stays.
    """
    if not any(
        _has_only_no_break_spaces(draft.question) and draft.question.count(_NO_BREAK_SPACE) > 1
        for draft in drafts
    ):
        return None

    def mended(text: str) -> str:
        return text.replace(_NO_BREAK_SPACE, " ") if _has_only_no_break_spaces(text) else text

    note = "where a text had only no-break spaces, they were made plain ones"
    return Repaired([_with_each_text(draft, mended) for draft in drafts], note)


def check_not_base64(drafts: Sequence[Draft]) -> None:
    """Refuse a file whose every question is a sentence in Base64, as some quiz sites export."""
    for draft in drafts:
        try:
            text = base64.b64decode(draft.question, validate=True).decode()
        except ValueError:
            return
        if " " not in text or not text.isprintable():
            return
    if drafts:
        raise InputError("its text is encoded in Base64. Export it again as plain text.")


def _is_escaped_html(draft: Draft) -> bool:
    """Whether an item has an entity, and no bare sign to show that it was never escaped."""
    text = "\n".join(_texts(draft))
    if html.unescape(text) == text:
        return False
    # Escaping turns every & into an entity, so a bare & shows that the text was not escaped. A bare
    # < or > may belong to a tag, so it counts only in a question about entities themselves.
    bare_signs = "[&<>]" if _ABOUT_ENTITIES.search(text) else "&"
    return not re.search(bare_signs, _ENTITY.sub("", text))


def _uses_an_entity(draft: Draft) -> bool:
    """Whether an entity stands for a character, as in "bird&#039;s", and is not the subject."""
    text = "\n".join(_texts(draft))
    return bool(_ENTITY_IN_A_WORD.search(text)) and not _ABOUT_ENTITIES.search(text)


def without_html_entities(drafts: Sequence[Draft]) -> Repaired | None:
    """Decode a file that was escaped for a web page. A lone question about one is left as it is."""
    escaped = [draft for draft in drafts if _is_escaped_html(draft)]
    if not escaped:
        return None
    using_count = sum(map(_uses_an_entity, escaped))
    if using_count < 2 and not _is_most(using_count, drafts):
        entity = _ENTITY.findall("\n".join(_texts(escaped[0])))[0]
        note = f"{entity} is scored as it is written, since the file does not look like HTML"
        return Repaired(list(drafts), note)
    decoded = [
        _with_each_text(draft, html.unescape) if _is_escaped_html(draft) else draft
        for draft in drafts
    ]
    return Repaired(decoded, "its text has HTML entities, such as &quot;, which were decoded")


def without_prompt_labels(drafts: Sequence[Draft]) -> Repaired | None:
    """Take "Question:" and "Answer:" off the questions, since each format adds its labels."""
    repaired = list(drafts)
    taken_off = []
    for label in (_QUESTION_LABEL, _ANSWER_LABEL):
        # A question with several "Q:" lines is a dialogue, or holds its own examples.
        found = [label.findall(draft.question) for draft in repaired]
        labelled = [index for index, labels in enumerate(found) if len(labels) == 1]
        if not _is_most(len(labelled), drafts):
            continue
        (first_label,) = found[labelled[0]]
        taken_off.append(repr(first_label.strip()))
        for index in labelled:
            draft = repaired[index]
            repaired[index] = replace(draft, question=label.sub("", draft.question))
    if not taken_off:
        return None
    note = (
        f"took {' and '.join(taken_off)} off the questions, since each format has its own wording; "
        "--kind completion scores the text as it is"
    )
    return Repaired(repaired, note)


def with_the_options_that_letters_stand_for(drafts: Sequence[Draft]) -> Repaired | None:
    """Where the options are only the letters of a list in the question, take that list instead."""
    repaired = []
    for draft in drafts:
        question, listed = split_off_options(draft.question)
        letters = [option.strip("().") for option in draft.options]
        are_its_letters = letters == list(LETTERS[: len(listed)])
        repaired.append(
            replace(draft, question=question, options=listed) if are_its_letters else draft
        )
    if repaired == list(drafts):
        return None
    return Repaired(repaired, "its options are letters, so their texts were read from the question")


def without_option_labels(drafts: Sequence[Draft]) -> Repaired | None:
    """Take off "A) " and the like, if every option has its successive label, in one style."""
    if not drafts:
        return None
    for style, marks in product(_OPTION_LABEL_STYLES, (LETTERS, LETTERS.lower(), _NUMBERS)):
        labels = [re.compile(style.format(mark) + r"\s*(?=\S)") for mark in marks]
        if all(_has_labels(draft, labels) for draft in drafts):
            stripped = [_unlabelled(draft, labels) for draft in drafts]
            before = drafts[0].options[0][:30]
            after = stripped[0].options[0][:30]
            note = f"took the labels off the options, so that {before!r} reads {after!r}"
            return Repaired(stripped, note)
    return None


def _has_labels(draft: Draft, labels: Sequence[re.Pattern[str]]) -> bool:
    return all(label.match(option) for label, option in zip(labels, draft.options, strict=False))


def _unlabelled(draft: Draft, labels: Sequence[re.Pattern[str]]) -> Draft:
    pairs = zip(labels, draft.options, strict=False)
    options = [label.sub("", option, count=1) for label, option in pairs]
    if draft.answer in draft.options:  # the answer is an option's text, label and all
        return replace(draft, options=options, answer=draft.options.index(draft.answer))
    return replace(draft, options=options)
