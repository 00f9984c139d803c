"""What users call things: benchmarks, formats, rules and effects, each with its explanation.

Our own terms, such as cell and headline, never reach a reader. A format or a rule that is not
listed here goes by its own name.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from zseval.analysis.run.analysis import Analysis
from zseval.analysis.summaries.summary import window_lengths
from zseval.kinds.cell import Cell
from zseval.kinds.measure import Measure
from zseval.names import in_words
from zseval.prompts.rules import RULES
from zseval.types import HARNESS

_CALIBRATION_EXPLAINED = (
    "Calibration subtracts the score that each option gets without the question."
)

_RULE_TITLES = {
    "sum": "acc",
    "pmi": "calibrated",
    "per-token": "per token",
    "per-char": "acc_norm",
    "per-byte": "per byte",
    "length-fit": "length fit",
    "pmi-empty": "acc_mutual_info",
    "contextual": "contextual calibration",
    "batch": "batch calibration",
    "cyclic": "over all orders",
    "blind": "without the question",
    "greedy": "exact match",
}
_RULES_EXPLAINED = {
    "sum": "acc picks the most likely option.",
    "pmi": _CALIBRATION_EXPLAINED,
    "per-token": "Per token divides each option's score by its length in tokens.",
    "per-char": "acc_norm divides each option's score by its length in characters.",
    "per-byte": "Per byte divides each option's score by its length in bytes.",
    "length-fit": "Length fit subtracts what this model usually takes off for an option's length.",
    "pmi-empty": "acc_mutual_info subtracts the score that each option gets with no prompt.",
    "contextual": "Contextual calibration subtracts the bias that empty questions show.",
    "batch": "Batch calibration subtracts each letter's mean score over the items.",
    "cyclic": "Over all orders averages over the rotations of the list of options.",
    "blind": "Without the question, the model sees only the options.",
    "greedy": "An exact match needs every token of the continuation to be the most likely one.",
}
_FORMATS_EXPLAINED = {
    "core": "The core prompts and examples are nanochat's.",
    "plain": "The plain prompt is the question alone.",
    "listed": "The listed prompt gives an instruction and lists the options.",
    "lettered": "The lettered prompt lists the options with letters, and a letter is scored.",
    "cloze": "The cloze prompt is the question, after which each option's text is scored.",
    "letters": "The letters prompt lists the options as A, B, C, and a letter is scored.",
}
_STRATEGY_FORMATS_EXPLAINED = {
    "plain": "Zero-shot picks the option that is most likely after the question alone.",
    "listed": "The engineered prompt gives an instruction and lists the options.",
}


_BENCHMARKS_EXPLAINED = {
    "wikitext": "WikiText by article is scored as lm-eval scores it.",
    "wikitext-joined": "WikiText joined is scored as papers on quantisation score it.",
    "wikitext-chunks": "WikiText in chunks is scored as llama-perplexity scores it.",
}


class EffectWords(NamedTuple):
    question: str
    subject: str  # of a sentence
    title: str  # in a table or above a figure


EFFECT_WORDS = {
    "calibration": EffectWords("Does calibration help?", "Calibration", "Calibration"),
    "prompt": EffectWords(
        "Does the engineered prompt help?", "The engineered prompt", "Engineered prompt"
    ),
    "both": EffectWords(
        "Do both together help?", "Calibration with the engineered prompt", "Both, against neither"
    ),
    "interaction": EffectWords(
        "Do both together gain more than their two gains added up?",
        "Combining the two",
        "Both, against the two gains' sum",
    ),
    "both-vs-best": EffectWords(
        "Do both together beat the better of the two alone?",
        "Combining the two",
        "Both, against the better one",
    ),
}


def rule_title(rule: str) -> str:
    return _RULE_TITLES.get(rule, rule)


def rule_explained(rule: str) -> str:
    return _RULES_EXPLAINED.get(rule) or f"{rule} is {RULES[rule].summary}."


def format_title(format: str) -> str:
    """Name a prompt, as in "cloze", or "cloze wording 2" for the rewording cloze~2."""
    return "lm-eval's prompt" if format == HARNESS else format.replace("~", " wording ")


def method_title(cell: Cell) -> str:
    """Name a cell's format and rule, as in "Calibrated", "acc_norm" or "cloze, calibrated"."""
    format, rule = cell.method
    if cell.strategy:
        return cell.strategy.title
    if format == HARNESS:
        return rule_title(rule)
    return format_title(format) if rule == "sum" else f"{format_title(format)}, {rule_title(rule)}"


def method_in_words(cell: Cell) -> str:
    """Name a cell's format and rule in a sentence, as in "the zero-shot prompt"."""
    format, rule = cell.method
    if cell.strategy:
        return cell.strategy.phrase
    prompt = format_title(format) if format == HARNESS else f"the {format_title(format)} prompt"
    return prompt if rule == "sum" and format != HARNESS else f"{prompt} and “{rule_title(rule)}”"


def family_title(cell: Cell) -> str:
    """Name a cell's family of prompts under its rule, as in "cloze" or "cloze, calibrated"."""
    family = str(cell.prompt_family)
    rule = cell.method.rule
    return family if rule == "sum" else f"{family}, {rule_title(rule)}"


def method_with_shots(cells: Sequence[Cell]) -> str:
    """Name the method of cells that stand in one column, and their examples if they have any."""
    shots = sorted({cell.benchmark.shots for cell in cells})
    if shots == [0]:
        return method_title(cells[0])
    return f"{method_title(cells[0])}, {'/'.join(map(str, shots))}-shot"


def flags_of(cell: Cell) -> str:
    """Give the flags that select a cell again."""
    format, rule = cell.method
    if cell.is_rewording:
        number = format.rpartition("~")[2]
        seed = f" --seed {cell.benchmark.seed}" if cell.benchmark.seed else ""
        return f"-f {cell.prompt_family} --variants {number}{seed} -r {rule}"
    return f"-f {format} -r {rule}"


def _harness_explained(cells: Sequence[Cell], analyses: Sequence[Analysis]) -> str:
    """Say how near to lm-eval's prompts these really are."""
    departures = []
    for benchmark in (cell.benchmark for cell in cells):
        has_file_of_examples = any(name.startswith("examples: ") for name in benchmark.sha256)
        has_lm_evals_examples = benchmark.source == "lm-eval" or (
            benchmark.kind == "mmlu" and not has_file_of_examples
        )
        if benchmark.shots and not has_lm_evals_examples:
            departures.append("with other examples than it draws")
    if any(analysis.info.identity.chat for analysis in analyses):
        departures.append("inside the model's chat template")
    return ", ".join(["The prompts are lm-eval's", *dict.fromkeys(departures)]) + "."


def terms_explained(shown: Iterable[Cell], analyses: Sequence[Analysis]) -> str:
    """Explain the names that these cells go by, and no others."""
    cells = [cell for cell in shown if cell.has_accuracy]
    sentences = []
    for cell in cells:
        format, rule = cell.method
        if cell.strategy:
            sentences.append(_STRATEGY_FORMATS_EXPLAINED[format])
        elif format == HARNESS and cell.benchmark.is_users_own:
            pass  # its text is scored as it is written, and so has no prompt
        elif format == HARNESS:
            in_harness = [other for other in cells if other.method.format == HARNESS]
            sentences.append(_harness_explained(in_harness, analyses))
        else:
            sentences.append(_FORMATS_EXPLAINED.get(format.partition("~")[0], ""))
        if rule != "sum" or format == HARNESS:
            sentences.append(rule_explained(rule))
    return " ".join(filter(None, dict.fromkeys(sentences)))


def measures_explained(measures: Iterable[Measure], cells: Sequence[Cell]) -> str:
    """Explain these measures, and say which WikiText it is and how long any windows are."""
    sentences = [measure.explained for measure in measures]
    sentences += [_BENCHMARKS_EXPLAINED.get(cell.benchmark.kind, "") for cell in cells]
    if lengths := window_lengths(cells):
        sentences.append(f"Texts are scored in windows of {in_words(lengths)} tokens.")
    return " ".join(filter(None, dict.fromkeys(sentences)))


def what_a_figure_is(measure: Measure, cells: Sequence[Cell]) -> str:
    """Say under a benchmark's name what its figure is: the method, or else the measure."""
    return method_with_shots(cells) if measure.depends_on_rule else measure.title
