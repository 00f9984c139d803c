"""Readers for the five benchmarks' original files. Text is kept exactly, stray spaces included."""

import json
from pathlib import Path
from typing import Any

from defusedxml import ElementTree

from zseval.tasks.benchmark import CAUSAL_QUESTIONS
from zseval.types import Item


def _json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _labelled(rows: Path, labels: Path) -> list[tuple[Any, int]]:
    return list(zip(_json_lines(rows), _json_lines(labels), strict=True))


def read_stems(path: Path) -> list[Item]:
    """CommonsenseQA and OpenBookQA."""
    items = []
    for row in _json_lines(path):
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


def read_piqa(rows: Path, labels: Path) -> list[Item]:
    return [
        Item(row["goal"], (row["sol1"], row["sol2"]), label)
        for row, label in _labelled(rows, labels)
    ]


def read_siqa(rows: Path, labels: Path) -> list[Item]:
    return [
        Item(row["question"], tuple(row[f"answer{x}"] for x in "ABC"), label - 1, row["context"])
        for row, label in _labelled(rows, labels)
    ]
