"""A run's verdicts and caveats as plain sentences."""

from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.records import Tested, grouped
from zseval.analysis.study import Effect
from zseval.analysis.summary import Analysis
from zseval.names import in_words
from zseval.report.wording import TOO_FEW, size
from zseval.tasks.catalog import CATALOG


def _sentence(effect: Effect, records: list[Tested]) -> str:
    verdicts = grouped(records, "verdict")
    clear = [
        f"{verb} on "
        + in_words("{benchmark} ({points:+.1f})".format_map(r) for r in verdicts[verdict,])
        for verdict, verb in (("helps", effect.helps), ("hurts", effect.hurts))
        if (verdict,) in verdicts
    ]
    if not clear:
        hopeless = all(record["detectable"] >= 100 for record in records)
        return f"{effect.topic or effect.subject}: {TOO_FEW if hopeless else UNCLEAR}."
    return (
        f"{effect.subject} {'; '.join(clear)}{'; not clear elsewhere' * ((UNCLEAR,) in verdicts)}."
    )


def _qualifier(tested: Tested) -> str:
    """An interval is not corrected for the number of tests, so it may miss 0 and not be clear."""
    misses_zero = tested["ci_low"] > 0 or tested["ci_high"] < 0
    return ", which may be chance" if misses_zero and tested["verdict"] == UNCLEAR else ""


def findings(analysis: Analysis) -> list[str]:
    means = {mean["effect"]: mean for mean in analysis.effects.means}
    sentences = []
    for (name,), records in grouped(analysis.effects.effects, "effect").items():
        overall = means.get(name, records[0])
        covered = overall["benchmarks"]
        scope = (
            f"all {len(covered)}"
            if len(covered) == len(analysis.benchmarks) > 2
            else in_words(covered)
        )
        sentence = _sentence(analysis.study.effect(name), records)
        where = f"{'Mean of' if covered[1:] else 'On'} {scope}"
        sentences.append(f"{sentence} {where}: {size(overall)}{_qualifier(overall)}.")
    return sentences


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
    return notes
