"""Targets and texts: users' files, WikiText's rows, and the settings that do not apply."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scripted
import tiny

from zseval.errors import InputError
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.tasks import wikitext
from zseval.tasks.catalog import CATALOG

WRONG = tiny.INPUTS / "wrong"


def sent(benchmarks, kind, **settings):
    rows = make_plan(TaskSettings(benchmarks, kind=kind, **settings)).prompt_rows()
    return [(row["context"], row["continuation"]) for row in rows]


def targets(*pairs):
    return [{"context": context, "continuation": continuation} for context, continuation in pairs]


@pytest.mark.parametrize("row", ["It was,cold", "It was ,cold", '" It was","  cold\n"'])
def test_one_space_joins_a_target_however_a_table_pads_it(row):
    Path("ends.csv").write_text(f"context,continuation\n{row}")
    assert sent("ends.csv", "target") == [("It was", " cold")]


def test_a_target_from_records_keeps_its_whitespace():
    rows = targets(("    if x:", "    pass"), ("a =  ", "1\n"))
    Path("code.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), "code.parquet")
    for given in (rows, "code.jsonl", "code.parquet"):
        assert sent(given, "target") == [("    if x:", "    pass"), ("a =", "  1\n")]


@pytest.mark.parametrize(
    ("delimiter", "joined"), [("", "likely"), ("\\n", "\nlikely"), ("-", "-likely")]
)
def test_a_delimiter_says_what_joins_a_target(delimiter, joined):
    Path("ends.csv").write_text("context,continuation\nun,likely")
    Path("mine.yaml").write_text(
        f"version: 1\nname: mine\nbenchmarks:\n  ends: {{file: ends.csv, delimiter: '{delimiter}'}}"
    )
    for given in (targets(("un", "likely")), "ends.csv"):
        assert sent(given, "target", delimiter=delimiter) == [("un", joined)]
    assert sent(None, "target", suite="mine.yaml") == [("un", joined)]


def test_one_column_of_text_is_cut_at_its_last_space(caplog):
    caplog.set_level("INFO")
    assert sent(WRONG / "last_word.jsonl", "target") == [
        ("Nobody could find the lantern, so in the end we bought a new", " lantern"),
        ("The ferry was late again, and the sheep stood waiting for the", " ferry"),
    ]
    assert "cut each text at its last space" in caplog.text


def test_a_packed_file_is_the_file_that_it_holds():
    plain, packed = (
        make_plan(TaskSettings(WRONG / name, kind="target"))
        for name in ("endings.jsonl", "endings.jsonl.gz")
    )
    assert len(packed.items) == 4
    assert packed.requests == plain.requests
    Path("cut.jsonl.gz").write_bytes((WRONG / "endings.jsonl.gz").read_bytes()[:-20])
    with pytest.raises(InputError, match="not a whole gzip file"):
        sent("cut.jsonl.gz", "target")


def test_short_answers_get_the_flags_that_score_them():
    flags = "--kind target --column context=question --column continuation=answer"
    with pytest.raises(InputError, match=flags):
        sent(WRONG / "short_answers.csv", None)
    columns = {"context": "question", "continuation": "answer"}
    first, *_ = sent(WRONG / "short_answers.csv", "target", columns=columns)
    assert first == ("What do hens lay?", " eggs")


def test_pairs_of_sentences_are_scored_whole_after_nothing():
    columns = {"correct": "good_sentence", "wrong": "bad_sentence"}
    settings = TaskSettings(WRONG / "pairs.jsonl", "plain", "sum", columns=columns)
    rows = list(make_plan(settings).prompt_rows())
    assert {row["context"] for row in rows} == {""}
    assert len(rows) == 6
    assert [row["continuation"] for row in rows if row["gold"]] == [
        " The hens are asleep.",
        " This gate creaks.",
        " A goat eats hay.",
    ]


def test_a_cue_on_the_questions_line_stands_once():
    (context, _), *_ = sent(
        WRONG / "cue_on_the_same_line.jsonl", None, formats="cloze", rules="sum"
    )
    assert context.endswith("What flew off?\nAnswer:")


def test_options_that_are_letters_are_listed_once():
    plan = make_plan(TaskSettings(WRONG / "letters_as_choices.jsonl", "letters", "sum"))
    first = next(plan.prompt_rows())
    assert first["context"] == "Question: How many legs have 3 hens?\n A. 6\n B. 3\n C. 12\nAnswer:"
    assert plan.items["gold"].to_pylist() == [0, 2, 1]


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
        ([{"text": "a"}], {"kind": "target"}, "record 1: no space"),
        (scripted.questions([0]), {"delimiter": ""}, "Drop --delimiter"),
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
