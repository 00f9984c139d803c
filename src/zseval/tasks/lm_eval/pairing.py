"""What makes a task's items pair with its logs' items, and with the built-in benchmarks'."""

import re
from collections.abc import Sequence

from zseval.files import sha256
from zseval.tasks.catalog import CATALOG
from zseval.types import BLANK, TEXT, Item, Record

SUBTASK = "subtask"  # what the items' groups are called in a group of lm-eval's
TEXT_METRICS = ("word_perplexity", "byte_perplexity", "bits_per_byte")


def document_key(task: str, doc_hash: str) -> str:
    """Identify an item of a task that is not built in, by lm-eval's hash of its document."""
    return sha256(f"{task} {doc_hash}".encode())[:16]


def catalog_name(task: str, doc: Record) -> str | None:
    """Name the built-in benchmark that this task is, or is a part of, as mmlu_anatomy is."""
    for name, entry in CATALOG.items():
        group = doc.get(entry.columns.get("group", ""))
        if entry.lm_eval and task in (entry.lm_eval, f"{entry.lm_eval}_{group}"):
            return name
    return None


def catalog_items(name: str, docs: Sequence[Record]) -> list[Item] | None:
    """Read a task's documents with a built-in benchmark's reader, if they have its columns."""
    entry = CATALOG[name]
    try:
        if entry.kind == TEXT:  # lm-eval's WikiText has a row for each article
            return [Item(doc["page"], (), 0) for doc in docs]
        return [entry.read_row(doc) for doc in docs]
    except (KeyError, TypeError, ValueError):
        return None


def as_blank(texts: Sequence[str], ending: str) -> tuple[str, list[str]]:
    """Turn texts that differ in their last words into a sentence with a blank, and its options.

    "Al thanked Bo as Al" and "Al thanked Bo as Bo", with the ending " won.", become
    "Al thanked Bo as _ won." with the options " Al" and " Bo".
    """
    shared_words = texts[0].rpartition(" ")[0]
    while shared_words and not all(text.startswith(f"{shared_words} ") for text in texts):
        shared_words = shared_words.rpartition(" ")[0]
    options = [text.removeprefix(shared_words) for text in texts]
    return f"{shared_words} {BLANK}{ending}", options


def counted_text(scored_text: str, doc: Record, results: Record, logprob: float) -> str | None:
    """Find the text whose words and bytes a task's perplexities count, from a document's results.

    That is mostly the scored text, but WikiText counts each article before it is cleaned. Return
    None if the results are not the usual ones of any text.
    """
    if not results or not set(results) <= set(TEXT_METRICS):
        return None
    given = {name: list(pair) for name, pair in results.items() if isinstance(pair, list | tuple)}
    for text in (scored_text, *(value for value in doc.values() if isinstance(value, str))):
        words = [logprob, len(re.split(r"\s+", text))]
        size = [logprob, len(text.encode())]
        if given == {name: words if name == "word_perplexity" else size for name in results}:
            return text
    return None
