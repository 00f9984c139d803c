"""The shapes in which question sets are published."""

import json
import re
import shlex
from collections import Counter
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny

from zseval.tasks.catalog_readers import json_lines
from zseval.tasks.sources import SAMPLE_FOLDER

LAYOUTS = tiny.INPUTS / "layouts"
BEES, SWEEP = "What do bees make?", "What do you sweep with?"


@pytest.fixture
def read(zseval):
    """Each item's question, options and gold text, and what was said."""

    def call(name, *flags):
        path = name if Path(name).exists() else LAYOUTS / name
        Path("raw.yaml").write_text('context: "{{ question }}"\ncontinuation: " {{ option }}"')
        output = zseval("prompts", "-b", path, "-f", "raw.yaml", "-r", "sum", *flags, "--json")
        items = [list(rows) for _, rows in groupby(output.lines, lambda row: row["item"])]
        options = [[row["continuation"][1:] for row in rows] for rows in items]
        golds = [next(row["continuation"][1:] for row in rows if row["gold"]) for rows in items]
        return SimpleNamespace(
            questions=[rows[0]["context"] for rows in items],
            options=options,
            golds=golds,
            said=output.err,
        )

    return call


def saved(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))
    return name


@pytest.mark.parametrize(
    ("name", "question", "options", "golds", "said"),
    [
        ("maths-utf8.csv", "What is 2 \u2212 5?", ["\u22123", "3", "7"], ["\u22123", "3"], ""),
        (
            "labelled-options.jsonl",
            "How many legs have two hens?",
            ["2", "4", "8"],
            ["4", "a broom"],
            "took the labels off",
        ),
        (
            "labelled-in-brackets.jsonl",
            "The shed is locked. What opens it?",
            ["a key", "a leaf", "a song"],
            ["a key", "a stove"],
            "took the labels off",
        ),
        (
            "no-header.csv",
            SWEEP,
            ["a fork", "a pillow", "a broom", "a kite"],
            ["a broom", "on a lake", "honey"],
            "it has no header",
        ),
        ("answer-in-list.json", BEES, ["wool", "honey", "salt"], ["honey", "a broom"], ""),
        (
            "passage-called-text.jsonl",
            "The shed is locked. What opens it?",
            ["a key", "a leaf", "a song"],
            ["a key", "a stove"],
            "as a passage",
        ),
        (
            "json-lines.txt",
            "The shed is locked. What opens it?",
            ["a key", "a leaf", "a song"],
            ["a key", "a stove"],
            "as a passage",
        ),
        (
            "options-in-question.json",
            BEES,
            ["wool", "honey", "salt"],
            ["honey", "a broom"],
            "last lines",
        ),
        ("carriage-return.xlsx", "line one\nline two?", ["a", "b", "c"], ["a"], ""),
        ("general-format.xlsx", "q?", ["1", "2", "3"], ["1"], ""),
        ("float32.parquet", "q?", ["0.1", "2.7"], ["0.1"], ""),
        ("number-gap.parquet", "q?", ["1", "3", "5"], ["1", "4"], ""),
    ],
)
def test_files_that_need_no_flag(name, question, options, golds, said, read):
    found = read(name)
    assert (found.questions[0], found.options[0], found.golds) == (question, options, golds)
    assert said in found.said if said else not found.said


def test_a_merged_passage_belongs_to_each_of_its_rows(read):
    assert read("merged-passage.xlsx").questions == [
        "Tom has a dog. Who has a dog?",
        "Tom has a dog. What has Tom?",
    ]


def test_a_correct_column_beside_wrong_ones(read, zseval):
    expected = [{"honey", "wool", "salt"}, {"a broom", "a fork", "a pillow"}]
    roles = ("--column", "correct=Best Answer", "--column", "wrong=Incorrect Answers")
    advice = zseval("prompts", "-b", LAYOUTS / "correct-and-wrong.csv", *roles, code=2).err
    split, whole = (
        shlex.split(flag) for flag in re.findall(r"--split-options (?:'.'|none)", advice)
    )
    for found in (read("distractors.csv"), read("correct-and-wrong.csv", *roles, *split)):
        assert (list(map(set, found.options)), found.golds) == (expected, ["honey", "a broom"])
        assert "ordered the options by a hash" in found.said
    assert "wool; salt" in read("correct-and-wrong.csv", *roles, *whole).options[0]
    roles = ("question=prefix", "correct=word_good", "wrong=word_bad")
    pair = read(
        "good-bad-pair.jsonl", *(f"--column={role}" for role in roles), "--kind", "completion"
    )
    assert (set(pair.options[0]), pair.golds) == ({"swim", "swims"}, ["swim", "leaks"])


def test_the_golds_place_tells_nothing_and_never_changes(read):
    rows = [
        {"question": f"Q{n}", "correct_answer": "x", "incorrect_answers": ["y", "z"]}
        for n in range(300)
    ]
    options = read(saved("q.jsonl", rows)).options
    assert all(
        80 < count < 120 for count in Counter(texts.index("x") for texts in options).values()
    )
    turned = [{"input": f"Q{n}", "target_scores": {"z": 0, "y": 0, "x": 1}} for n in range(300)]
    assert read(saved("q.jsonl", turned)).options == options


def test_score_maps(read, zseval):
    assert read("score-map.json", "--column", "options=mc1_targets").golds == ["honey", "a broom"]
    hub = {"question": BEES, "mc1_targets": {"choices": ["honey", "wool"], "labels": [1, 0]}}
    assert read(saved("q.jsonl", [hub]), "--column", "options=mc1_targets").golds == ["honey"]
    saved("q.jsonl", [{"input": BEES, "target_scores": {"honey": 1, "wax": 1, "wool": 0}}])
    assert "'honey' and 'wax' do" in zseval("prompts", "-b", "q.jsonl", code=2).err


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["A. Lincoln", "B. Franklin"], ["Adams", "Grant"]),
        (["1.5", "2.5"], ["1.25", "2.25"]),
        (["A) x", "C) y"], ["A) x", "C) y"]),
        (["(A)", "(B)"], ["(A)", "(B)"]),
    ],
)
def test_what_only_looks_labelled_stays(first, second, read):
    rows = [{"question": "Q", "choices": texts, "answer": "A"} for texts in (first, second)]
    assert read(saved("q.jsonl", rows)).options == [first, second]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("superscript.xlsx", "B2 has raised"),
        ("decimal-commas.csv", "line 2: a comma that may be inside"),
        ("thousands.csv", "line 2: a comma that may be inside"),
        ("28-options.csv", "more than 26"),
        ("nested-questions.json", "one flat object per question"),
    ],
)
def test_refusals_name_the_cell_or_the_limit(name, message, zseval):
    assert message in zseval("prompts", "-b", LAYOUTS / name, code=2).err


def test_the_object_that_a_refusal_shows_is_read(read, zseval):
    shown = re.search(
        r"{.*}", zseval("prompts", "-b", LAYOUTS / "nested-questions.json", code=2).err
    )[0]
    assert read(saved("q.jsonl", [json.loads(shown)])).questions == ["... ..."]


def test_no_row_is_lost_as_a_header_and_no_id_is_a_question(read, zseval):
    Path("q.csv").write_text("Is it so?,x,y,A\nquestion,A,B,answer\nAnd this?,x,y,B\n")
    assert "line 2: no option" in zseval("prompts", "-b", "q.csv", code=2).err
    Path("q.csv").write_text("q1,Is it so?,x,y,A\nq2,And this?,x,y,B\n")
    assert "it needs a header" in zseval("prompts", "-b", "q.csv", code=2).err


@pytest.mark.parametrize("name", ["hellaswag", "winogrande"])
def test_a_benchmarks_own_file_points_to_its_standard_prompt(name, read):
    rows = json_lines(SAMPLE_FOLDER / name / "rows.jsonl")
    rows = [{"ctx": "Then", **row} if name == "hellaswag" else row for row in rows]
    assert f"-b {name} gives the standard prompt" in read(saved("q.jsonl", rows)).said


def test_a_named_column_applies_where_it_exists(zseval):
    Path("de.csv").write_text("Frage,A,B,answer,topic\nKalt?,ja,nein,A,Eis")
    both = (
        "prompts",
        "-b",
        tiny.INPUTS / "clean.csv",
        "-b",
        "de.csv",
        "--column",
        "question=Frage",
    )
    output = zseval(*both, "--group-by", "topic", "--json")
    assert {row["benchmark"] for row in output.lines} == {"clean", "de"}
    assert "clean has no column Frage" in output.err
    assert "found no 'topik'" in zseval(*both, "--group-by", "topik", code=2).err


def test_many_faults_are_the_first_ten_and_a_count(zseval):
    saved(
        "q.jsonl",
        [{"question": "Q", "choices": ["x", "y"], "answer": f"z{n}"} for n in range(3000)],
    )
    lines = zseval("prompts", "-b", "q.jsonl", code=2).err.splitlines()
    assert (len(lines), lines[-1]) == (12, "  and 2,990 other faults")


def test_a_right_option_that_is_repeated_is_counted(read):
    rows = [
        {"question": "Q", "choices": [*signs], "answer": "A"} for signs in ("xxy", "xyy", "xyx")
    ]
    assert "in 2 items a wrong option has the same text" in read(saved("q.jsonl", rows)).said


@pytest.mark.parametrize(
    ("row", "flags", "question"),
    [
        (
            {"question": BEES, "opa": "wool", "opb": "honey", "cop": 1},
            "--column answer=cop --answers from-0",
            BEES,
        ),
        (
            {"Problem": BEES, "options": "a ) wool , b ) honey", "correct": "b"},
            "--split-options ' , '",
            BEES,
        ),
        (
            {
                "flores_passage": "Hm.",
                "question": BEES,
                "mc_answer1": "wool",
                "mc_answer2": "honey",
                "correct_answer_num": "2",
            },
            "",
            f"Hm. {BEES}",
        ),
        (
            {
                "question": f"{BEES} ",
                "text": f"Q: {BEES}\nA: honey",
                "choices": ["wool", "honey"],
                "answer": "B",
            },
            "",
            BEES,
        ),
    ],
    ids=["MedMCQA", "MathQA", "Belebele", "text that holds the answer"],
)
def test_more_published_layouts(row, flags, question, read):
    found = read(saved("q.jsonl", [row]), *shlex.split(flags))
    assert (found.questions, found.options, found.golds) == (
        [question],
        [["wool", "honey"]],
        ["honey"],
    )


def test_what_would_be_misread_is_kept_whole_or_refused(read, zseval):
    pairs = read(saved("q.jsonl", [{"question": "Where?", "correct": "(1, 2)", "wrong": "(3, 4)"}]))
    assert sorted(pairs.options[0]) == ["(1, 2)", "(3, 4)"]
    Path("q.csv").write_text("world history,Who won?,x,y,B\nworld history,Who lost?,x,y,A\n")
    assert "it needs a header" in zseval("prompts", "-b", "q.csv", code=2).err
    Path("q.csv").write_text(",start,ending0,ending1,label\n0,He,sits,flies,0\n")
    assert "the columns 'start'" in zseval("prompts", "-b", "q.csv", code=2).err
    Path("q.csv").write_text("context,question,A,B,answer\nSee file_name.,It is _ now.,x,y,A")
    assert "in the context" in zseval("prompts", "-b", "q.csv", "--kind", "blank", code=2).err
