"""The formats' exact strings, and users' templates."""

import math
import re
from itertools import product
from pathlib import Path

import pytest
import scripted
from tiny import FIXTURES, INPUTS

from zseval.errors import InputError
from zseval.prompts.formats import BUILT_IN, load_formats
from zseval.types import Item

ITEM = Item("Who Sat?", ("The cat", "Al's dog"), 0)
STORY = Item("Who Sat?", ITEM.options, 0, "It rained.")
CAUSE = Item("What was the cause?", ITEM.options, 0, "It fell.", "cause")
GIVEN = "Given answers in square brackets [], choose the "
ASK = GIVEN + "best for the question. Answers: {}. Question: "
COMPLETE = GIVEN + "one that best completes the sentence. Answers: {}. Sentence: "
NULL = GIVEN + "best one. Answers: {}."
ANSWER, ENDING = " The best answer is: ", " The best completion is: "
AS_IS, LOWER = """['The cat', "Al's dog"]""", """['the cat', "al's dog"]"""
LETTERED = """['A. the cat', "B. al's dog"]"""
LINES = "\n A. The cat\n B. Al's dog\nAnswer:"


def prompts(name, kind, views):
    template = load_formats([name])[0].templates[kind, "question"]
    item = {"copa": CAUSE, "siqa": STORY, "file": STORY}.get(kind, ITEM)
    return list(template.prompts(*template.prepare(item), item.asks_for, views))


@pytest.mark.parametrize(
    ("name", "kind", "question", "domain", "continuation"),
    [
        ("plain", "csqa", " Who Sat? the answer is:", " the answer is:", ' "the cat"'),
        ("plain", "copa", " It fell because", " because", " the cat"),
        ("plain", "obqa", "Who Sat?", " the answer is:", " The cat"),
        ("plain", "piqa", "Who Sat? The answer is: ", " The answer is: ", "The cat"),
        ("plain", "siqa", "It rained. Who Sat? The answer is: ", " The answer is: ", "The cat"),
        ("listed", "csqa", f"{ASK} who sat?{ANSWER}", NULL + ANSWER, ' "the cat"'),
        (
            "listed",
            "copa",
            f" {COMPLETE}It fell because.{ENDING}",
            f"{NULL} because.{ENDING}",
            " the cat",
        ),
        ("listed", "obqa", f"{COMPLETE}Who Sat?.{ENDING}", NULL + ENDING, " The cat"),
        ("listed", "piqa", f"{COMPLETE}Who Sat?{ENDING}", NULL + ENDING, "The cat"),
        ("listed", "file", f"{ASK}It rained. Who Sat?{ANSWER}", NULL + ANSWER, "The cat"),
        ("lettered", "csqa", f"{ASK} who sat?{ANSWER}", NULL + ANSWER, ' "A"'),
        (
            "lettered",
            "copa",
            f" {COMPLETE}It fell because.{ENDING}",
            f"{NULL} because.{ENDING}",
            " A",
        ),
        ("cloze", "copa", "Question: It fell. What was the cause?\nAnswer:", "Answer:", " The cat"),
        ("cloze", "piqa", "Goal: Who Sat?\nAnswer:", "Answer:", " The cat"),
        ("letters", "file", f"Question: It rained. Who Sat?{LINES}", f"Question: {LINES}", " A"),
        ("harness", "copa", "It fell because", "", "  the cat"),
    ],
)
def test_exact_strings(name, kind, question, domain, continuation):
    listed = LETTERED if name == "lettered" else LOWER if kind in ("csqa", "copa") else AS_IS
    asked, blind = prompts(name, kind, ["question", "domain"])
    assert asked.requests[0] == (question.format(listed), continuation)
    assert blind.requests[0] == (domain.format(listed), continuation)


def test_fillers_replace_the_prepared_question():
    contexts = [prompt.requests[0].context for prompt in prompts("plain", "copa", ["filler"])]
    assert contexts == [" N/A because", "  because", " [MASK] because"]


def test_a_rotation_keeps_the_options_original_positions():
    template = load_formats(["letters"])[0].templates["file", "question"]
    first, _ = template.prompts("Q", ["x", "y", "z"], "", ["rotation"])
    assert first.requests[0].context == "Question: Q\n A. y\n B. z\n C. x\nAnswer:"
    assert [request.continuation for request in first.requests] == [" C", " A", " B"]


def test_a_users_file_takes_joint_tokenisation():
    for form in load_formats(["plain", "listed", "lettered"]):
        assert (
            form.templates["siqa", "question"].tokenize,
            form.templates["file", "question"].tokenize,
        ) == (
            "separate",
            "joint",
        )


@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_stored_template_of_version_1(encoding, ending):
    text = (FIXTURES / "template-v1.yaml").read_text("utf-8")
    Path("saved.yaml").write_bytes(text.replace("\n", ending).encode(encoding))
    asked, blind = prompts("saved.yaml", "file", ["question", "domain"])
    context = "Q: who sat?\nA. The cat / B. Al's dog\nRéponse:"
    assert asked.requests == ((context, " A) The cat"), (context, " B) Al's dog"))
    assert blind.requests[0].context == "Réponse:"
    assert (
        prompts("saved.yaml", "copa", ["question"])[0].requests[0].context == "It fell. The cause:"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'context: "{{ qestion }}"',
            "t.yaml, line 2: Unknown variable 'qestion'. Did you mean 'question'?",
        ),
        (
            "context: |\n  Q:\n  {{ question }}\n  {{ optoins }}",
            "line 5: Unknown variable 'optoins'",
        ),
        ('context: "{% if false %}{{ option }}{% endif %}"', "line 2: Unknown variable 'option'"),
        ('context: "{{ question | shout }}"', "line 2: No filter named 'shout'"),
        ("context: {{ question }}", "line 2: Expected text"),
        ('contxt: "Q"', "line 2: Unknown key 'contxt'. Did you mean 'context'?"),
        ('context: "Q"\ncontext: "R"', "line 3: context is given twice"),
        (
            'context: "Q"\nbenchmarks:\n  piqua:\n    context: "R"',
            "line 4: Unknown benchmark 'piqua'",
        ),
        (
            'context: "Q"\nbenchmarks:\n  piqa:\n    continuation: "R"',
            "line 5: The continuation must use",
        ),
        ('context: "Q"\nversion: 2', "Upgrade"),
        ('context: "Q"\nname: plain', "is taken"),
        ('context: "Q', "not valid YAML"),
        ("", "needs a context"),
        ('context: "{{ question.__class__.__mro__ }}"', "unsafe"),
        ('context: "{{ options.append(1) }}"', "unsafe"),
        ('context: "{{ question * 10000000000 }}"', "exhaust"),
        ('context: "{{ question | center(150000000) }}"', "limit of 1,000,000"),
        ('context: "{{ question.ljust(150000000) }}"', "limit of 1,000,000"),
        ("context: \"{{ '%150000000s' % question }}\"", "limit of 1,000,000"),
        ("context: \"{{ '{:>150000000}'.format(question) }}\"", "limit of 1,000,000"),
        ("context: \"{{ ('a' * 9999).replace('a', 'b' * 9999) }}\"", "limit of 1,000,000"),
        (
            'context: "{% set a = question %}' + "{% set a = a ~ a %}" * 40 + '"',
            "limit of 1,000,000",
        ),
        (
            'context: "{% for a in range(99999) %}{% for b in '
            'range(99999) %}{% endfor %}{% endfor %}"',
            "20,000 steps",
        ),
        ('context: "' + "{% for a in question %}" * 9 + "{% endfor %}" * 9 + '"', "20,000 steps"),
        ('context: "{{ question.strip }}"', "add ()"),
        ('context: "{{ options[7] }}"', "line 2: list object has no element 7"),
    ],
)
def test_faulty_templates_name_the_file_and_line(text, message):
    Path("t.yaml").write_text(f'continuation: " {{{{ option }}}}"\n{text}')
    with pytest.raises(InputError, match=re.escape(message)):
        prompts("t.yaml", "file", ["question"])


def test_prompts_shows_spaces_and_keeps_users_text(zseval):
    assert '" The answer is: "' in zseval("prompts", "-b", "sample:piqa", "--limit", 1).out
    shown = zseval("prompts", "-b", INPUTS / "hostile-text.jsonl", "-f", "cloze").out
    assert "<script>alert(1)</script> show, or {{ 7*7 }}, or {LIST}?" in shown
    assert '" [bold]text[/bold]"' in shown


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('context: "{{ question }}"\nquestion: "{{ question }}"', "leaves out the context"),
        ('context: "Answer:"', "never shows the question"),
        ("context: |\n  {{ question }}\n", "line 3: this block ends in a newline"),
    ],
)
def test_likely_mistakes_in_a_template_get_a_warning(text, warning, zseval):
    Path("t.yaml").write_text(f'continuation: " {{{{ option }}}}"\n{text}')
    assert warning in zseval("prompts", "-f", "t.yaml", "-b", "sample:siqa").err
    assert "Warning" not in zseval("prompts", "-f", "all", "-b", "sample", "--limit", 1).err


def requests(zseval, *arguments, view="question"):
    rows = zseval("prompts", *arguments, "--json").lines
    return [(row["context"], row["continuation"]) for row in rows if row["view"] == view]


SOUP = "The soup would not fit in the cup because the "
TEA = "Making tea: A woman fills a kettle and waits for it to boil. She"
POURS = " pours the water over a tea bag."


@pytest.mark.parametrize("name", ["plain", "cloze", "harness"])
def test_completions_and_blanks(name, zseval):
    blank, completion = (
        ("-b", f"sample:{b}", "-f", name, "--limit", 1) for b in ("winogrande", "hellaswag")
    )
    rest = " was too small."
    assert requests(zseval, *blank) == [(f"{SOUP}soup", rest), (f"{SOUP}cup", rest)]
    assert requests(zseval, *blank, view="domain") == [("soup", rest), ("cup", rest)]
    assert requests(zseval, *blank, "-r", "contextual", view="filler")[::2] == [
        ("N/A soup", rest),
        ("soup", rest),
        ("[MASK] soup", rest),
    ]
    assert requests(zseval, *completion)[0] == (TEA, POURS)
    assert requests(zseval, *completion, view="domain")[0] == ("", POURS)


def test_formats_that_list_the_options_of_the_new_kinds(zseval):
    assert requests(zseval, "-b", "sample:winogrande", "-f", "letters")[0] == (
        f"Question: {SOUP}_ was too small.\n A. soup\n B. cup\nAnswer:",
        " A",
    )
    context, continuation = requests(zseval, "-b", "sample:hellaswag", "-f", "listed")[0]
    assert (context.partition("Sentence: ")[2], continuation) == (f"{TEA}.{ENDING}", POURS)
    assert (
        "best continuation:\n A. pours"
        in requests(zseval, "-b", "sample:hellaswag", "-f", "letters")[0][0]
    )


def test_every_format_and_rule_takes_every_kind_or_says_why(caplog):
    caplog.set_level("INFO")
    printed = scripted.printed(
        ["sample:hellaswag", "sample:winogrande"], formats="all", rules="all"
    )
    cells = {(r["benchmark"][7:], r["format"], r["rule"]) for r in printed["results"]}
    assert {(b, f) for b, f, rule in cells if rule == "pmi"} == set(
        product(["hellaswag", "winogrande"], BUILT_IN)
    )
    assert {f for b, f, rule in cells if (b, rule) == ("winogrande", "per-char")} == {"listed"}
    assert (
        "cloze on sample:winogrande"
        in caplog.text.partition("Skipping per-char")[2].splitlines()[0]
    )
    assert all(math.isfinite(result["gold_probability"]) for result in printed["results"])
    assert len(printed["effects"]) == 10
    assert {template["tokenize"] for template in printed["runs"][0]["templates"]} == {"joint"}


def test_a_stored_template_with_kinds_and_a_preamble(zseval):
    Path("q.csv").write_text("sentence,A,B,answer,topic\nIce is ___ to touch.,cold,hot,A,frost")
    what = ("-b", "q.csv", "-f", FIXTURES / "template-v1-kinds.yaml", "--group-by", "topic")
    assert requests(zseval, *what, "--kind", "blank")[1] == ("On frost.\nIce is hot", " to touch.")
    assert requests(zseval, *what)[1] == ("On frost.\nIce is ___ to touch.", " hot")
    assert requests(zseval, *what, "-r", "pmi-empty", view="empty")[1] == ("", " hot")


@pytest.mark.parametrize(
    ("sentence", "fault"),
    [("No gap.", "0 blanks"), ("_ and _.", "2 blanks")],
)
def test_a_blank_must_be_one(sentence, fault, zseval):
    Path("q.csv").write_text(f"question,A,B,answer\n{sentence},x,y,A")
    assert fault in zseval("prompts", "-b", "q.csv", "--kind", "blank", code=2).err


def test_a_missing_space_and_a_backslash_n_get_a_warning(zseval):
    Path("t.yaml").write_text('context: "{{ question }} It is"\ncontinuation: "{{ option }}"')
    assert "with no space" in zseval("prompts", "-f", "t.yaml", "-b", "sample:siqa").err
    quoted = INPUTS / "layouts/single-quoted.yaml"
    assert "is a backslash and an n" in zseval("prompts", "-f", quoted, "-b", "sample:siqa").err
