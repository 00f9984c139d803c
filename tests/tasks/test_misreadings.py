"""Files that fit two readings, or whose text is not what it seems."""

import base64
import json
import re
import shlex
from itertools import groupby
from pathlib import Path

import openpyxl
import pytest
import scripted
from tiny import INPUTS

MISREAD = INPUTS / "misread"
RAIN, PAPER = "What keeps rain off your head?", "What do you cut paper with?"


def items(source, **settings):
    (benchmark,) = scripted.benchmarks(source, **settings)
    return [item for _, item in benchmark.items]


def golds(source, **settings):
    return [item.options[item.gold] for item in items(source, **settings)]


def written(name, text):
    Path(name).write_text(text, "utf-8")
    return name


@pytest.fixture
def follow(zseval):
    """Return each item's options and its right one, under flags as a message spells them."""

    def call(path, flags):
        arguments = ("prompts", "-b", path, "-f", "cloze", "-r", "sum", "--json")
        lines = zseval(*arguments, *shlex.split(flags)).lines
        found = []
        for _, group in groupby(lines, lambda row: row["item"]):
            is_right = {row["continuation"][1:]: row["gold"] for row in group}
            found.append((set(is_right), max(is_right, key=is_right.get)))
        return found

    return call


def test_numbers_beside_numbered_options_are_refused_with_both_readings(zseval, follow):
    path = MISREAD / "right-beside-numbered-options.csv"
    error = zseval("prompts", "-b", path, code=2).err
    as_positions, as_options = re.search(r"Say which: (.*), or (.*)\.", error).groups()
    assert [right for _, right in follow(path, as_positions)] == ["2", "2", "8"]
    assert follow(path, as_options) == [({*"1423"}, "1"), ({*"0246"}, "0"), ({*"2648"}, "2")]


def test_positions_beside_words_need_no_flag():
    text = "question,correct_answer,option1,option2\nHot?,0,fire,ice\nCold?,1,fire,ice"
    assert golds(written("q.csv", text)) == ["fire", "ice"]


def test_text_beside_other_options_is_refused_with_the_flags_that_read_it(zseval, follow):
    path = MISREAD / "right-beside-text-options.csv"
    error = zseval("prompts", "-b", path, code=2).err
    assert "--answers" not in error
    assert follow(path, re.search(r"give (--column .*)\. Otherwise", error)[1]) == [
        ({"an umbrella", "a sieve", "a fork"}, "an umbrella"),
        ({"scissors", "a pillow", "a candle"}, "scissors"),
    ]


def test_messages_spell_columns_as_the_file_does_and_those_names_are_accepted(zseval, follow):
    path = written("q.csv", "Question,Option A,Option B,Correct Answer,Gold_Label\nQ,x,y,A,B")
    ways = re.search(r"Say which: (.*)\.", zseval("prompts", "-b", path, code=2).err)[1]
    assert ways == "--column 'answer=Correct Answer' or --column answer=Gold_Label"
    assert [follow(path, flags)[0][1] for flags in ways.split(" or ")] == ["x", "y"]

    long_name = "The wording that the pupils were shown in the second term"
    path = written("q.csv", f'{long_name},"Yes, sure",No,answer\nQ,x,y,B')
    assert f"'{long_name}', 'Yes, sure'" in zseval("prompts", "-b", path, code=2).err
    flags = f"--column 'question={long_name}' --column 'options=Yes, sure' --column options=No"
    assert follow(path, flags) == [({"x", "y"}, "y")]

    path = written("q.csv", "Question,Correct Answer,Incorrect Answer\nQ,x,y")
    assert "Correct Answer as right and Incorrect Answer as" in zseval("prompts", "-b", path).err


def test_a_worded_question_gets_each_label_once(zseval):
    path = MISREAD / "already-worded.jsonl"
    output = zseval("prompts", "-b", path, "-f", "cloze", "--json")
    assert output.lines[0]["context"] == f"Question: {RAIN}\nAnswer:"
    assert "took 'Question:' and 'Answer:' off" in output.err
    assert items(path, kind="completion")[1].question == f"Question: {PAPER}\nAnswer:"


@pytest.mark.parametrize(
    ("written_as", "read_as"),
    [
        ("Passage: It rains.\nQuestion: Is it wet?\nAnswer:", "Passage: It rains.\nIs it wet?"),
        ("Q: Is it wet?\nA:", "Is it wet?"),
        ("Q: Hot?\nA: no\nQ: Wet?", "Q: Hot?\nA: no\nQ: Wet?"),
        ("Carrots are rich in vitamin A:", "Carrots are rich in vitamin A:"),
    ],
)
def test_which_labels_come_off(written_as, read_as):
    (item,) = items([{"question": written_as, "choices": ["yes", "no"], "answer": "A"}])
    assert item.question == read_as


def test_escaped_text_is_decoded_as_if_it_had_been_clean(caplog):
    caplog.set_level("INFO")
    clean = {"question": RAIN, "correct": "An umbrella", "wrong": ["A sieve", "A fork"]}
    first, second = items(MISREAD / "percent-encoded.csv")
    assert ([first], second.question) == (items([clean]), "Where is a bird's egg laid?")
    plus = {"question": "Is+1%2B1+two%3F", "choices": ["it+is", "no"], "answer": "it+is"}
    assert (items([plus])[0].question, golds([plus])) == ("Is 1+1 two?", ["it is"])

    first, second = items(MISREAD / "html-entities.json")
    assert first.question == 'Which word means the opposite of "hot"?'
    assert set(first.options) == {"cold", "café", "salt & pepper"}
    assert "In a baker's hat" in second.options
    assert "percent-encoded" in caplog.text
    assert "HTML entities" in caplog.text


@pytest.mark.parametrize("plain_count", [0, 3])
@pytest.mark.parametrize(
    "question",
    ["What does %20 mean?", "What does &amp; stand for?", "How does HTML show caf&eacute;?"],
)
def test_a_question_about_an_escape_stays(question, plain_count):
    about = {"question": question, "choices": ["a sign", "a word"], "answer": "A"}
    assert items([about, *scripted.questions(range(plain_count))])[0].question == question


def test_pasted_spaces_and_padding_are_mended_and_french_spaces_stay():
    pasted = {"question": RAIN.replace(" ", "\xa0"), "choices": ["a\xa0hat", "no\0"], "answer": "A"}
    french = {**pasted, "question": "Il pleut\xa0?"}
    first, second = items([pasted, french])
    assert (first.question, first.options) == (RAIN, ("a hat", "no"))
    assert second.question == "Il pleut\xa0?"


def test_entities_are_decoded_beside_tags_but_not_in_a_question_about_them():
    tagged = {"question": "<b>Zo&euml;?</b>", "choices": ["x", "y"], "answer": "A"}
    about = {"question": "Which entity writes <?", "choices": ["&lt;", "&gt;"], "answer": "A"}
    first, _, last = items([tagged, tagged, about])
    assert (first.question, last.options) == ("<b>Zoë?</b>", ("&lt;", "&gt;"))


def test_how_an_accent_is_stored_does_not_move_the_right_option():
    def positions(letter):
        rows = [{"question": f"Caf{letter} {n}?", "correct": "x", "wrong": "y"} for n in range(20)]
        return [item.gold for item in items(rows)]

    assert positions("e\u0301") == positions("\u00e9")


def test_a_comment_above_a_json_document_is_named_as_the_fault(zseval):
    path = written("q.json", "// my quiz\n" + json.dumps({"data": scripted.questions([1])}))
    assert "not valid JSON (line 1" in zseval("prompts", "-b", path, code=2).err


def test_base64_is_refused_by_name(zseval):
    path = written(
        "q.csv", f"question,A,B,answer\n{base64.b64encode(RAIN.encode()).decode()},x,y,A"
    )
    assert "Base64" in zseval("prompts", "-b", path, code=2).err


def test_a_file_with_no_header_never_loses_its_first_row(zseval):
    path = MISREAD / "no-header-numbered.tsv"
    first_row = ["question=The kettle began to whistle, so she", "answer=1"]
    first_row.append("options=painted the fence.,made some tea.,sold her boots.")
    for columns in ([], first_row):
        flags = [f"--column={column}" for column in columns]
        assert "it needs a header" in zseval("prompts", "-b", path, *flags, code=2).err
    mended = written("q.tsv", "set\tquestion\tA\tB\tC\tanswer\n" + path.read_text("utf-8"))
    assert [item.gold for item in items(mended)] == [1, 0, 2]


@pytest.mark.parametrize(
    "text", ["Ice is very,cold,hot,cold\nFire is very,cold,hot,hot", "Wet?,sea,sand\nDry?,sand,sea"]
)
def test_other_files_with_no_header(text, zseval):
    assert "it needs a header" in zseval("prompts", "-b", written("q.csv", text), code=2).err


def test_an_option_is_not_taken_for_the_question_of_a_row_that_has_none(zseval):
    path = written("q.csv", "a fork,a pillow,a broom,B\nin bed,at sea,on ice,A")
    assert "found no question" in zseval("prompts", "-b", path, code=2).err


def test_a_header_in_the_middle_loses_no_row_and_is_no_question(zseval):
    path = written("q.csv", "id,question,A,B,answer\n1,Hot?,x,y,A\n")
    written(path, "2,Cold?,x,y,B\n" + Path(path).read_text())
    assert "line 1: a question above the header" in zseval("prompts", "-b", path, code=2).err
    written(path, "question,correct,wrong\nHot?,fire,ice\nquestion,correct,wrong\nCold?,ice,fire")
    assert golds(path) == ["fire", "ice"]


def test_sentence_starts_with_a_shared_end_are_blanks():
    path = MISREAD / "context-options.jsonl"
    named = {"question": "continuation", "options": "context_options"}
    for settings in ({}, {"columns": named}, {"kind": "blank"}):
        (benchmark,) = scripted.benchmarks(path, **settings)
        assert benchmark.item_kind == "blank"
        assert [(item.question, item.options, item.gold) for _, item in benchmark.items] == [
            (
                "The jar fell on the rug and broke because the _ was made of glass.",
                ("jar", "rug"),
                0,
            ),
            (
                "The van could not pass under the bridge because the _ was too low.",
                ("van", "bridge"),
                1,
            ),
        ]
    (item,) = items([{"context_options": ["A cat", "A cart"], "continuation": "ran.", "gold": 1}])
    assert (item.question, item.options) == ("A _ ran.", ("cat", "cart"))


def test_a_quiz_in_aiken_format(zseval):
    path = MISREAD / "aiken.txt"
    assert [(item.question, item.options, item.gold) for item in items(path)] == [
        ("Which of these things keeps the rain off your head?", ("a sieve", "an umbrella"), 1),
        (PAPER, ("scissors", "a pillow", "a candle"), 0),
    ]
    faulty = written("q.txt", f"My quiz\n\n{path.read_text()}\nWet?\nA. yes\nB. no\n")
    error = zseval("prompts", "-b", faulty, code=2).err
    assert "line 1: an empty line inside a question" in error
    assert "line 14: no line such as ANSWER" in error


def test_options_in_the_question_with_full_width_signs():
    path = MISREAD / "fullwidth-options-in-question.jsonl"
    assert golds(path) == ["雨伞", "剪刀"]
    assert items(path)[1].question == "用什么剪纸\uff1f"


def test_a_passage_beside_a_list_of_questions_belongs_to_each():
    document = {"passage": "It rains.", "questions": scripted.questions([1, 2])}
    found = items(written("q.json", json.dumps(document)))
    assert [item.context for item in found] == ["It rains.", "It rains."]


def test_a_printed_list_is_never_split_as_text():
    path = written("q.csv", 'question,choices,answer\nQ,"x, y",A\nR,"[""a, b"", ""c""]",A')
    assert [item.options for item in items(path, split_options=",")] == [("x", "y"), ("a, b", "c")]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "premise,choice1,choice2,question,label\nPiove.,Esco.,Resto.,effect,1",
            "asked in English, as in 'What happened as a result?'; for another wording, write",
        ),
        ("question,A,B,answer\nIce is ___.,cold,hot,A", "--kind blank fills in"),
        ("ctx,ending0,ending1,label\nHe,sits,flies,0", "--kind completion scores"),
    ],
)
def test_a_choice_that_was_made_for_the_user_is_said(text, said, zseval):
    assert said in zseval("prompts", "-b", written("q.csv", text)).err


def test_hidden_rows_are_said_to_be_scored(zseval):
    book = openpyxl.load_workbook(INPUTS / "workbook.xlsx")
    (places,) = [benchmark.places for benchmark in scripted.benchmarks(INPUTS / "workbook.xlsx")]
    for sheet in book.worksheets:
        sheet.row_dimensions[int(places[1].split()[1])].hidden = True
    book.save("q.xlsx")
    assert f"hidden rows, such as {places[1]}, are scored" in zseval("prompts", "-b", "q.xlsx").err


def test_each_item_keeps_its_place_in_the_file():
    path = written("q.csv", 'A quiz\nquestion,A,B,answer\n"Hot\nor not?",x,y,A\n\nCold?,x,y,B')
    (benchmark,) = scripted.benchmarks(path, limit=1)
    assert benchmark.places == ("line 3", "line 6")
    assert scripted.benchmarks(MISREAD / "aiken.txt")[0].places == ("line 1", "line 6")
