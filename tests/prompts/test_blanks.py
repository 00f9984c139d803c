"""Where a sentence with a blank is cut, and where no space may be put."""

from pathlib import Path

import pytest
import scripted
from tiny import FIXTURES, INPUTS

from zseval.plans.plan import make_plan
from zseval.prompts.formats import load_formats
from zseval.settings import TaskSettings


def right_requests(source, view="question", **settings):
    rows = make_plan(TaskSettings(source, **settings)).prompt_rows()
    return [(r["context"], r["continuation"]) for r in rows if r["gold"] and r["view"] == view]


def question(text, *options, **fields):
    return {"question": text, "choices": list(options), "answer": "A", **fields}


@pytest.mark.parametrize("name", ["plain", "cloze"])
def test_the_rest_is_scored_as_it_is_written(name):
    path = INPUTS / "misread/blank-without-spaces.jsonl"
    assert right_requests(path, formats=name, kind="blank") == [
        ("箱が棚に入らないのは箱", "が大きすぎるからだ。"),
        ("The dog", "'s bark woke the street."),
        ("She swept the floor with a", " broom."),
    ]
    assert right_requests(path, "domain", formats=name, kind="blank") == [
        ("箱", "が大きすぎるからだ。"),
        ("dog", "'s bark woke the street."),
        ("", " broom."),
    ]


@pytest.mark.parametrize("rest", [".", "", ' !"'])
@pytest.mark.parametrize("view", ["question", "domain", "empty", "filler"])
def test_a_sentence_that_ends_in_its_blank_is_scored_as_a_completion(rest, view):
    settings = {"view": view, "formats": "plain", "rules": "all"}
    blank = [question(f"The capital of France is ___{rest}", "Paris", "Rome")]
    completion = [question("The capital of France is", f"Paris{rest}", f"Rome{rest}")]
    expected = right_requests(completion, kind="completion", **settings)
    assert right_requests(blank, kind="blank", **settings) == expected
    assert expected[0][1] == f" Paris{rest}"


def test_length_rules_apply_only_where_every_option_is_scored():
    def rules(*sentences):
        rows = [question(sentence, "cold", "hot") for sentence in sentences]
        analysis = scripted.analysed(rows, formats="cloze", rules=["sum", "per-char"], kind="blank")
        return [cell.method.rule for cell in analysis.cells]

    assert rules("Ice is _.", "Snow is _!") == ["sum", "per-char"]
    assert rules("Ice is _.", "Snow is _ too.") == ["sum"]


def test_harness_makes_no_exception_for_a_final_blank():
    template = load_formats(["harness"])[0].templates["winogrande", "blank"]
    (prompt,) = template.prompts("It was the _.", ["cup", "jar"], "", ["question"])
    assert prompt.requests[0] == ("It was the cup", " .")


@pytest.mark.parametrize("name", ["plain", "cloze"])
def test_no_space_is_put_inside_a_script_that_has_none(name):
    rows = [
        question("猫は", "魚", "石", context="朝だ。"),
        question("猫は", "DNA", "RNA"),
        question("고양이는", "생선", "돌"),
    ]
    assert right_requests(rows, formats=name, kind="completion") == [
        ("朝だ。猫は", "魚"),
        ("猫は", " DNA"),
        ("고양이는", " 생선"),
    ]


def test_a_users_template_that_scores_only_the_full_stop_gets_a_warning(zseval):
    Path("q.csv").write_text("question,A,B,answer\nIce is _.,cold,hot,A")
    flags = ("-b", "q.csv", "--kind", "blank", "-f")
    assert "filled_rest" in zseval("prompts", *flags, FIXTURES / "template-v1-kinds.yaml").err
    assert not zseval("prompts", *flags, "cloze").err
