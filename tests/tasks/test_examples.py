from collections import Counter
from functools import partial
from pathlib import Path

import pytest
import scripted
from hypothesis import given
from hypothesis import strategies as st
from tiny import INPUTS

from zseval.prompts.plan import make_plan
from zseval.settings import TaskSettings

NUMBERS = st.lists(st.integers(0, 7), min_size=5, max_size=12)  # so some items have twins


def contexts(given, view="question", **settings):
    rows = make_plan(TaskSettings(given, **{"formats": "cloze", **settings})).prompt_rows()
    return {row["item"]: row["context"] for row in rows if row["view"] == view}


@given(NUMBERS, st.integers(1, 4), st.integers(0, 99))
def test_no_item_sees_itself_or_its_twin(numbers, shots, seed):
    for item, context in contexts(scripted.questions(numbers), shots=shots, seed=seed).items():
        others = sum(number != numbers[item] for number in numbers)
        assert context.count(f"Question {numbers[item]}?") == 1
        assert context.count("Answer: right\n\n") == min(shots, others)


@given(NUMBERS, st.integers(1, 4), st.sampled_from(["limit", "sample"]), st.integers(1, 5))
def test_a_cut_changes_no_prompt(numbers, shots, how, count):
    whole, cut = (
        contexts(scripted.questions(numbers), shots=shots, **own) for own in ({}, {how: count})
    )
    assert len(cut) == count
    assert cut.items() <= whole.items()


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
    analysis = scripted.analysed("sample:copa", shots=2)
    assert {(result["strategy"], result["shots"]) for result in analysis.results} == {(None, 2)}
    assert len(analysis.effects.effects) == 5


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
