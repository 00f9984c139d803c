import csv
import itertools
import json
import math
import random
from pathlib import Path

import numpy as np
import pytest
import scripted
import tiny
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import zseval as api
from zseval.analysis.audit.findings import audit_runs
from zseval.analysis.audit.shortcuts import chance_of_at_least
from zseval.store.run_files import write_record


def clean_rows(seed=0, count=40):
    """Questions with three or four options, of which a random one is right."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        letters = "abcd"[: generator.choice([3, 4])]
        options = [f"{letter}{number}" + "x" * generator.randrange(9) for letter in letters]
        answer = generator.choice(letters).upper()
        rows.append({"question": f"Question {number}?", "choices": options, "answer": answer})
    return rows


def right_option(row):
    return row["choices"]["ABCD".index(row["answer"])]


def save(rows, logprob=None, folder="run", **settings):
    """Store a run on a file with a blank line after row 10: row 0 is on line 1, row 10 on 12."""
    lines = [json.dumps(row) for row in rows]
    Path("quiz.jsonl").write_text("\n".join([*lines[:10], "", *lines[10:]]))
    write_record(scripted.record("quiz.jsonl", logprob, label=folder, **settings), Path(folder))
    Path("quiz.jsonl").unlink()


def found(zseval, *folders):
    audit = zseval("report", *folders, "--json").json["audit"]
    return [(finding["check"], finding["lines"]) for finding in audit]


EVERY_LINE = [*range(1, 11), *range(12, 42)]


def test_repeats_are_flagged_after_the_answer_and_disagreeing_ones_first(zseval):
    rows = clean_rows()
    rows[5] = rows[1]
    rows[3]["answer"] = "A"
    rows[20] = {"question": "QUESTION  3?", "choices": rows[3]["choices"][::-1], "answer": "A"}
    save(rows)
    assert found(zseval, "run") == [("repeats", [4, 22]), ("repeats", [2, 6])]
    flag = "1 question is repeated with different right answers (lines 4 and 22)"
    shown = zseval("report", "run").text
    assert shown.index("questions right") < shown.index(flag) < shown.index("Accuracy, %")
    page = Path("run/report.html").read_text("utf-8")
    assert page.index('id="answer"') < page.index("before you trust") < page.index("<table")
    assert flag in page


def test_a_favoured_position(zseval):
    rows = clean_rows()
    for row in rows[:30]:
        row["answer"] = "B"
    save(rows)
    lines = [line for line, row in zip(EVERY_LINE, rows, strict=True) if row["answer"] == "B"]
    assert found(zseval, "run") == [("key-position", lines)]
    assert f"option B scores {len(lines) / 40:.1%}" in zseval("report", "run").text


@pytest.mark.parametrize("end", ["longest", "shortest"])
def test_a_telling_length(end, zseval):
    rows = clean_rows()
    for row in rows:
        row["choices"] = [
            option + " and so on" * 2
            if (option == right_option(row)) == (end == "longest")
            else option
            for option in row["choices"]
        ]
    save(rows)
    assert found(zseval, "run") == [("length", EVERY_LINE)]
    assert f"the {end} option scores 100.0%" in zseval("report", "run").text


def test_no_question_needed_is_checked_where_the_run_has_the_scores(zseval):
    rows = clean_rows()
    right = {right_option(row) for row in rows}

    def logprob(context, text):
        return -1 if text.strip() in right else -2

    save(rows, logprob, "with", formats="cloze", rules="pmi")
    save(rows, logprob, "without", formats="cloze", rules="sum")
    assert found(zseval, "with") == [("no-question-needed", EVERY_LINE)]
    assert found(zseval, "without") == []


def test_doubtful_keys_are_leads_with_the_widest_margins_first(zseval):
    rows = clean_rows(count=60)

    def model(wrong_on):
        scores = {right_option(row): -5.0 for row in rows}
        for number in wrong_on:
            wrong = next(o for o in rows[number]["choices"] if o != right_option(rows[number]))
            scores[wrong] = -5 + (number + 1) / 10
        return lambda context, text: scores.get(text.strip(), -20.0)

    for name, logprob in (("a", model(range(13))), ("b", model(range(12))), ("weak", None)):
        save(rows, logprob, name, formats="cloze", rules="sum")
    assert found(zseval, "a", "b", "weak") == [("doubtful-keys", [13, 12, *range(10, 2, -1)])]
    assert found(zseval, "a", "weak") == []
    shown = zseval("compare", "a", "b").text
    assert "on line 13" in shown
    assert "before you trust" not in shown


def test_unreadable_options_are_stored_with_their_characters(zseval):
    words = Tokenizer(models.WordLevel({"?": 0, "a": 1, "2": 2, "3": 3}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, unk_token="?")
    file = tiny.INPUTS / "misread/unknown-characters.jsonl"
    run = api.evaluate(tiny.model(), tokenizer=tokenizer, benchmarks=file, formats="cloze")
    run.save("run")
    assert run.results[0]["accuracy"] < 100
    assert found(zseval, "run") == [("unreadable-options", [1, 2, 3])]
    assert "'{', '}', '<', '魚', '石', '机', '^' and '~'" in zseval("report", "run").text


def test_a_run_without_places_names_items_by_number(zseval):
    rows = clean_rows()
    save([*rows, rows[2]])
    stored = json.loads(Path("run/run.json").read_text())
    assert len(stored["benchmarks"][0].pop("places")) == 2
    del stored["unreadable_options"]
    Path("run/run.json").write_text(json.dumps(stored))
    (finding,) = zseval("report", "run", "--json").json["audit"]
    assert (finding["lines"], finding["items"]) == ([], [2, 40])
    assert "(items 2 and 40)" in finding["message"]


def test_prompts_makes_the_checks_that_need_no_model(zseval):
    with Path("quiz.csv").open("w", newline="") as file:
        rows = [["Two\nlines?", "x", "y", "A"], ["Hot?", "p", "q", "A"], ["Hot?", "p", "q", "B"]]
        csv.writer(file).writerows([["question", "A", "B", "answer"], *rows])
    assert "(lines 4 and 5)" in zseval("prompts", "-b", "quiz.csv").text
    as_json = zseval("prompts", "-b", "quiz.csv", "--json")
    assert "(lines 4 and 5)" in as_json.err
    assert all("context" in line for line in as_json.lines)


def test_built_in_benchmarks_are_not_audited():
    assert audit_runs([scripted.analysed("sample:copa", lambda context, text: -len(text))]) == []


def test_clean_files_are_seldom_flagged():
    flagged = 0
    for seed in range(100):
        rows = clean_rows(seed, count=20 + seed)
        flagged += bool(audit_runs([scripted.analysed(rows, scripted.noise(seed))]))
    print(f"{flagged} of 100 clean files are flagged")
    assert flagged <= 10


def test_the_tail_is_exact():
    chances = [0.25, 0.25, 0.5, 1 / 3, 1.0, 0.0, 0.5]
    for hits in range(9):
        expected = sum(
            math.prod(p if hit else 1 - p for p, hit in zip(chances, outcome, strict=True))
            for outcome in itertools.product([0, 1], repeat=len(chances))
            if sum(outcome) >= hits
        )
        assert chance_of_at_least(hits, np.array(chances)) == pytest.approx(expected)
    assert chance_of_at_least(5001, np.full(10_001, 0.5)) == pytest.approx(0.5)
