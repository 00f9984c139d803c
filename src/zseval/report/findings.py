"""A run's verdicts and caveats as plain sentences."""

from collections.abc import Sequence

from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.records import Tested, grouped
from zseval.analysis.study import Effect
from zseval.analysis.summary import Analysis
from zseval.names import in_words
from zseval.tasks.catalog import CATALOG, PAPER_FIVE
from zseval.types import Record

TOO_FEW = "too few items to tell"


def benchmark_title(name: str) -> str:
    return name.upper() if name in PAPER_FIVE else name


def detectable_size(points: float) -> str:
    return TOO_FEW if points >= 100 else f"detectable: {points:.1f}"


def _sentence(effect: Effect, records: list[Tested]) -> str:
    verdicts = grouped(records, "verdict")

    def where(verdict: str) -> str:
        return in_words(benchmark_title(record["benchmark"]) for record in verdicts[verdict,])

    clear = [
        f"{verb} on {where(verdict)}"
        for verdict, verb in (("helps", effect.helps), ("hurts", effect.hurts))
        if (verdict,) in verdicts
    ]
    sentence = f"{effect.subject} {'; '.join(clear)}" if clear else effect.topic or effect.subject
    if unclear := verdicts.get((UNCLEAR,)):
        size = detectable_size(max(record["detectable"] for record in unclear))
        sentence += f"{';' if clear else ':'} {UNCLEAR} on {where(UNCLEAR)} ({size})"
    return f"{sentence}."


def findings(analysis: Analysis) -> list[str]:
    means = {mean["effect"]: mean for mean in analysis.effects.means}
    sentences = []
    for (name,), records in grouped(analysis.effects.effects, "effect").items():
        overall = means.get(name, records[0])
        scope = f"Mean of {in_words(map(benchmark_title, overall['benchmarks']))}"
        size = "{points:+.1f} points ({ci_low:+.1f} to {ci_high:+.1f})".format_map(overall)
        sentence = _sentence(analysis.study.effect(name), records)
        sentences.append(f"{sentence} {scope if name in means else 'Size'}: {size}.")
    return sentences


def method_note(effects: Sequence[Record]) -> str:
    return (
        f"Paired tests with Holm's correction over m = {effects[0]['family_size']}. Intervals are "
        "95% and unadjusted. Detectable: the effect that this many items find with 80% power."
    )


def caveats(analysis: Analysis) -> list[str]:
    """What a reader must know before quoting the figures."""
    info, notes = analysis.info, []
    if any(benchmark["source"] == "sample" for benchmark in info["benchmarks"]):
        notes.append("sample:* is a model-written, model-labelled sample, not the real benchmark.")
    if info["replay"]:
        notes.append("This is a replay of the paper's conditions, with padding unmasked.")
    if info["model"]["dequantised"]:
        notes.append("The quantised weights were dequantised before scoring.")
    benchmarks = info["benchmarks"]
    for (limit, sample), own in grouped(benchmarks, "limit", "sample").items():
        where = "each benchmark" if own == benchmarks else in_words(b["name"] for b in own)
        if limit or sample:
            which = f"the first {limit:,}" if limit else f"{sample:,} random"
            notes.append(f"At most {which} items of {where} were scored.")
    for benchmark in benchmarks:
        splits = CATALOG[benchmark["kind"]].splits if benchmark["split"] else {}
        if splits and splits[str(benchmark["split"])] != splits["dev"] and not info["suite"]:
            notes.append(
                "{name} is its {split} split, not the paper's development set.".format_map(
                    benchmark
                )
            )
        if benchmark["altered"]:
            notes.append(f"The items of {benchmark['name']} differ from those that zseval pins.")
    if cut := info["counts"]["truncated"]:
        notes.append(f"{cut:,} requests were truncated to fit the model.")
    if ties := max(result["ties"] for result in analysis.results):
        notes.append(f"Ties go to the first option; the most in one cell is {ties}.")
    return notes
