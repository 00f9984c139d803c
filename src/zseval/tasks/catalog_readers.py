"""Readers for the catalog's files and rows. Text is kept exactly, stray spaces included."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from zseval.tasks.benchmark import CAUSAL_QUESTIONS
from zseval.tasks.joining import without_wikihow_markup
from zseval.types import Item, Record


def json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _labelled(rows: Path, labels: Path) -> list[Record]:
    """Join a file of rows and a file of their labels."""
    pairs = zip(json_lines(rows), json_lines(labels), strict=True)
    return [{**row, "label": label} for row, label in pairs]


def read_stems(path: Path) -> list[Item]:
    """Read a file of CommonsenseQA or OpenBookQA."""
    items = []
    for row in json_lines(path):
        choices = row["question"]["choices"]
        gold = [choice["label"] for choice in choices].index(row["answerKey"])
        options = tuple(choice["text"] for choice in choices)
        items.append(Item(row["question"]["stem"], options, gold, id=row["id"]))
    return items


def read_copa(path: Path) -> list[Item]:
    return [
        Item(
            question=CAUSAL_QUESTIONS[node.attrib["asks-for"]],
            options=(node.findtext("a1", ""), node.findtext("a2", "")),
            gold=int(node.attrib["most-plausible-alternative"]) - 1,
            context=node.findtext("p", ""),
            asks_for=node.attrib["asks-for"],
            id=node.attrib["id"],
        )
        for node in ElementTree.parse(path).iter("item")
    ]


def copa_row(row: Record) -> Item:
    options, asks_for = (row["choice1"], row["choice2"]), row["question"]
    return Item(CAUSAL_QUESTIONS[asks_for], options, row["label"], row["premise"], asks_for)


def piqa_row(row: Record) -> Item:
    return Item(row["goal"], (row["sol1"], row["sol2"]), row["label"])


def siqa_row(row: Record) -> Item:
    options = tuple(row[f"answer{letter}"] for letter in "ABC")
    return Item(row["question"], options, int(row["label"]) - 1, row["context"])


def read_piqa(rows: Path, labels: Path) -> list[Item]:
    return list(map(piqa_row, _labelled(rows, labels)))


def read_siqa(rows: Path, labels: Path) -> list[Item]:
    return list(map(siqa_row, _labelled(rows, labels)))


def by_columns(row: Record, columns: Mapping[str, str]) -> Item:
    """Read a row whose columns hold their roles' texts as they are."""
    options, answer = row[columns["options"]], row[columns["answer"]]
    if isinstance(options, Mapping):  # some of ARC's labels are 1 to 4
        options, answer = options["text"], options["label"].index(answer)
    texts = {role: row[columns[role]] for role in ("context", "id", "group") if role in columns}
    return Item(row[columns["question"]], tuple(options), int(answer), **texts)


def hellaswag_row(row: Record) -> Item:
    text = f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}"
    endings = tuple(map(without_wikihow_markup, row["endings"]))
    return Item(without_wikihow_markup(text), endings, int(row["label"]), id=str(row["ind"]))


def winogrande_row(row: Record) -> Item:
    return Item(row["sentence"], (row["option1"], row["option2"]), int(row["answer"]) - 1)


def boolq_row(row: Record) -> Item:
    question = f"{row['question']}?"
    return Item(question, ("no", "yes"), row["label"], context=row["passage"], id=str(row["idx"]))


def lambada_row(row: Record) -> Item:
    context, _, last_word = row["text"].rpartition(" ")
    return Item(context, (f" {last_word}",), 0)
