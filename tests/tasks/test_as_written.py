"""Targets and texts: users' files, WikiText's rows, and the settings that do not apply."""

import csv
import json
from pathlib import Path

import pytest
import scripted

from zseval.errors import InputError
from zseval.prompts.plan import make_plan
from zseval.settings import TaskSettings
from zseval.tasks import wikitext
from zseval.tasks.catalog import CATALOG


def sent(benchmarks, kind, **settings):
    rows = make_plan(TaskSettings(benchmarks, kind=kind, **settings)).prompt_rows()
    return [(row["context"], row["continuation"]) for row in rows]


def targets(*pairs):
    return [{"context": context, "continuation": continuation} for context, continuation in pairs]


@pytest.mark.parametrize(
    ("context", "continuation"), [("It was", "cold"), ("It was ", "cold"), ("It was", "  cold\n")]
)
def test_one_space_joins_a_target_however_it_was_saved(context, continuation):
    assert sent(targets((context, continuation)), "target") == [("It was", " cold")]


def test_a_file_that_writes_its_spaces_keeps_its_joins():
    pairs = [("It was", " cold"), ("def f():", "\n    pass"), ("It is un", "likely")]
    assert sent(targets(*pairs), "target") == pairs
    assert sent(targets(("今天很", "冷")), "target") == [("今天很", "冷")]


def test_a_target_takes_examples():
    rows = targets(("It was", "cold"), ("She ran", "home"))
    assert sent(rows, "target", shots=1)[0] == ("She ran home\n\nIt was", " cold")


def test_a_book_reads_the_same_from_every_container():
    book = 'One, "two" &amp; three.\n\n' * 8000 + "End"
    Path("book.txt").write_bytes(("\ufeff" + book + "\n").replace("\n", "\r\n").encode())
    Path("book.rst").write_bytes(book.replace("\n", "\r").encode())
    Path("book.md").write_bytes(book.encode("utf-16"))
    Path("book.jsonl").write_text(json.dumps({"text": book, "url": "x"}))
    with Path("book.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["Text"], [book]])
    limit = csv.field_size_limit()
    for name in ("book.txt", "book.rst", "book.md", "book.jsonl", "book.csv"):
        assert sent(name, "text") == [("", book)]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"text": "a"}], {}, "give --kind text"),
        (targets(("a", "b")), {}, "give --kind target"),
        ([{"body": "a"}], {"kind": "text"}, "--column text=NAME"),
        ([{"text": "a"}, {"text": " ", "id": 2}], {"kind": "text"}, "record 2: no text"),
        (targets(("a", "b"), ("c", "")), {"kind": "target"}, "record 2: no continuation"),
        ([{"text": "a"}], {"kind": "text", "answers": "letter"}, "Drop --answers"),
        ([{"text": "a"}], {"kind": "text", "columns": {"question": "text"}}, "has no question"),
        (scripted.questions([0]), {"columns": {"text": "question"}}, "Add --kind text"),
        ([{"text": "a"}], {"kind": "text", "shots": 2}, "Drop --shots"),
        (targets(("a", "b")), {"kind": "target", "rules": "pmi"}, "Drop -r pmi"),
        (targets(("a", "b")), {"kind": "target", "formats": "letters"}, "Drop -f letters"),
        (scripted.questions([0]), {"rules": "greedy"}, "No rule applies"),
    ],
)
def test_bad_input_is_refused_with_its_fix(rows, settings, message):
    with pytest.raises(InputError, match=message):
        make_plan(TaskSettings(rows, **settings))


def test_wikitexts_rows_become_articles_or_one_document():
    lines = ["", " = Tea = \n", "", " It is hot . \n", " = = Use = = \n", "", " = Ice = \n", ""]
    rows = [{"text": line} for line in lines]
    assert [item.question for item in CATALOG["wikitext"].read_rows(rows)] == [
        " = Tea = \n \n It is hot . \n = = Use = = \n ",
        " = Ice = \n \n",
    ]
    (document,) = CATALOG["wikitext-joined"].read_rows(rows)
    assert document.question == "\n\n".join(lines)


def test_an_article_is_cleaned_as_lm_eval_cleans_it():
    theirs = pytest.importorskip("lm_eval.tasks.wikitext.preprocess_wikitext")
    page = (
        ' = = = Tea = = = \n A well @-@ known cup ( 1 @,@ 000 @.@ 5 ml ) : " hot " , [ sic ] ; '
        "it 's 90 ° C ! The cats ' N { bowls } ? ' Yes ' . \n"
    )
    assert wikitext.cleaned(page) == theirs.wikitext_detokenizer({"page": page}) != page
