import json
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import scripted
from hypothesis import given
from hypothesis import strategies as st
from tiny import INPUTS

from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.tasks.catalog import CATALOG
from zseval.tasks.repeats import question_key
from zseval.types import Item

NUMBERS = st.lists(st.integers(0, 7), min_size=5, max_size=12)  # so some questions are repeated


def contexts(given, view="question", **settings):
    rows = make_plan(TaskSettings(given, **{"formats": "cloze", **settings})).prompt_rows()
    return {row["item"]: row["context"] for row in rows if row["view"] == view}


@given(NUMBERS, st.integers(1, 4), st.integers(0, 99))
def test_no_item_sees_itself_or_a_repeat_of_itself(numbers, shots, seed):
    for item, context in contexts(scripted.questions(numbers), shots=shots, seed=seed).items():
        others = sum(number != numbers[item] for number in numbers)
        assert context.count(f"Question {numbers[item]}?") == 1
        assert context.count("Answer: right\n\n") == min(shots, others)


@given(NUMBERS, st.integers(1, 4), st.sampled_from(["limit", "sample"]), st.integers(1, 5))
def test_a_cut_changes_no_prompt(numbers, shots, how, count):
    whole, part = (
        contexts(scripted.questions(numbers), shots=shots, **cut) for cut in ({}, {how: count})
    )
    assert len(part) == count
    assert part.items() <= whole.items()


def test_items_share_their_examples_but_for_those_that_are_one():
    leads = Counter(
        text.rpartition("\n\n")[0] for text in contexts("sample:piqa", shots=3).values()
    )
    assert sorted(leads.values()) == [1, 1, 1, 27]
    assert contexts("sample:piqa", shots=3, seed=1) != contexts("sample:piqa", shots=3)


def test_a_file_of_examples_in_every_view_but_the_empty_one(caplog):
    Path("e.csv").write_text("question,A,B,answer\nOne?,x,y,B\nQuestion 0?,right,wrong,A")
    asked = partial(contexts, scripted.questions([0, 1]), shots=2, examples="e.csv", rules="all")
    first, second = "Question: One?\nAnswer: y\n\n", "Question: Question 0?\nAnswer: right\n\n"
    assert asked() == {
        0: f"{first}Question: Question 0?\nAnswer:",
        1: f"{first}{second}Question: Question 1?\nAnswer:",
    }
    assert (asked("domain")[1], asked("empty")[1]) == (f"{first}{second}Answer:", "")
    assert "1 item of questions gets fewer than 2 examples" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shots", 30], "only 29 examples"),
        (["--shots", 3, "--examples", INPUTS / "ragged.csv"], "only 2 examples"),
        (["--examples", INPUTS / "ragged.csv"], "needs --shots"),
    ],
)
def test_too_few_examples(flags, message, zseval):
    assert message in zseval("prompts", "-b", "sample:copa", *flags, code=2).err


def test_with_examples_there_is_no_strategy_but_there_are_effects():
    printed = scripted.printed("sample:copa", shots=2)
    assert {(result["strategy"], result["shots"]) for result in printed["results"]} == {(None, 2)}
    assert len(printed["effects"]) == 5


def test_a_run_with_other_examples_is_another_run(zseval, model_folder):
    arguments = (
        "run",
        model_folder,
        "-b",
        "sample:copa",
        "-f",
        "cloze",
        "--limit",
        2,
        "--shots",
        1,
        "--out",
        "run",
    )
    zseval(*arguments)
    assert "already in" in zseval(*arguments).err
    assert "differs in its prompts" in zseval(*arguments, "--seed", 1, code=2).err


def test_a_question_with_its_options_in_another_order_is_no_example_of_itself():
    found = contexts(INPUTS / "misread/reordered-twins.jsonl", shots=2)
    rain, paper = "What keeps rain", "What do you cut"
    counts = [(context.count(rain), context.count(paper)) for context in found.values()]
    assert counts == [(1, 2), (1, 2), (2, 1), (2, 1)]


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (Item("What is 2 * 3?", ("six", "five"), 0), True),
        (Item("what  is\n2*3 ?", ("FIVE", " Six"), 1), True),
        (Item("What <b><i>is</i></b> 2 * 3&#63;", ("**five**", "`six`"), 1), True),
        (Item("2 * 3?", ("five", "[step] six"), 1, context="[header] What is"), True),
        (Item("What is 2 + 3?", ("five", "six"), 0), False),
        (Item("What is 23?", ("five", "six"), 0), False),
        (Item("What is 2 * 3?", ("five", "six", "seven"), 1), False),
        (Item("What is 2 * 3?", ("five", "six"), 1, context="In base 7."), False),
    ],
)
def test_what_counts_as_the_same_question(other, is_same):
    item = Item("What is 2 * 3?", ("five", "six"), 1)
    assert (question_key(other) == question_key(item)) == is_same


def test_hellaswags_file_as_examples_never_shows_an_item_its_answer(monkeypatch):
    rows = [
        {
            "ind": number,
            "activity_label": "Home",
            "ctx_a": f"[header] How to fix {thing} [title] See [a guide] first.",
            "ctx_b": "",
            "ctx": f"[header] How to fix {thing} [title] See [a guide] first.",
            "endings": [f"[step] Glue the {thing}. [title] Wait.", "[step] Sing."],
            "label": "0",
        }
        for number, thing in enumerate(["cups", "vases", "plates"])
    ]
    Path("hub.jsonl").write_text("\n".join(map(json.dumps, rows)))
    items = [CATALOG["hellaswag"].read_row(row) for row in rows]
    monkeypatch.setattr("zseval.tasks.selection.hub_items", lambda *_: (items, "", False))
    found = contexts("hellaswag", shots=2, examples="hub.jsonl")
    for context, thing in zip(found.values(), ["cups", "vases", "plates"], strict=True):
        assert (context.count("Glue the"), context.count(f"Glue the {thing}")) == (2, 0)


@pytest.mark.parametrize("name", ["plain", "listed", "lettered", "harness"])
def test_examples_that_would_lose_their_question_are_refused(name, zseval):
    asking = ("prompts", "-b", "sample:copa", "--shots", 1, "--limit", 1, "--examples")
    error = zseval(*asking, INPUTS / "clean.csv", "-f", name, code=2).err
    assert "would lose their questions" in error
    assert "Zoé" in zseval(*asking, INPUTS / "clean.csv", "-f", "cloze", "--shots", 6).out
    Path("e.csv").write_text("premise,choice1,choice2,question,label\nIt hailed.,x,y,effect,1")
    assert "It hailed" in zseval(*asking, "e.csv", "-f", name).out


@pytest.mark.parametrize(("benchmark", "name"), [("csqa", "plain"), ("piqa", "harness")])
def test_examples_that_would_lose_their_passage_are_refused(benchmark, name, zseval):
    file = INPUTS / "layouts/passage-called-text.jsonl"
    flags = ("-b", f"sample:{benchmark}", "-f", name, "--shots", 1, "--examples", file)
    assert "would lose their passages" in zseval("prompts", *flags, code=2).err
