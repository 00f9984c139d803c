"""A run's verdicts and caveats as plain sentences."""

from collections.abc import Sequence

from zseval.analysis.effects import UNCLEAR
from zseval.analysis.summary import Analysis, grouped
from zseval.benchmarks.catalog import CATALOG
from zseval.core import Record

# The subject, then what it does if the verdict is "helps" and if it is "hurts".
_WORDING = {
    "calibration": ("Calibration", "helps", "hurts"),
    "prompt": ("The engineered prompt", "helps", "hurts"),
    "both": ("Using both", "helps", "hurts"),
    "interaction": (
        "The joint gain",
        "exceeds the two gains' sum",
        "falls short of the two gains' sum",
    ),
    "both-vs-best": ("Using both", "beats the better one alone", "loses to the better one alone"),
}
_TOPICS = {
    "interaction": "Whether the two gains add up",
    "both-vs-best": "Using both against the better one alone",
}
STRATEGY_KEY = (
    "ZS zero-shot (plain:sum), CA calibrated (plain:pmi), PE prompt-engineered (listed:sum), "
    "FULL both (listed:pmi)."
)


def benchmark_title(name: str) -> str:
    return name.upper() if name in CATALOG else name


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _sentence(effect: str, records: list[Record]) -> str:
    subject, helps, hurts = _WORDING[effect]
    verdicts = grouped(records, "verdict")

    def where(verdict: str) -> str:
        return _listed([benchmark_title(record["benchmark"]) for record in verdicts[verdict,]])

    clear = [
        f"{verb} on {where(v)}"
        for v, verb in (("helps", helps), ("hurts", hurts))
        if (v,) in verdicts
    ]
    sentence = f"{subject} {'; '.join(clear)}" if clear else _TOPICS.get(effect, subject)
    if unclear := verdicts.get((UNCLEAR,)):
        sizes = [record["detectable"] for record in unclear]
        names, needed = where(UNCLEAR), _listed([f"{size:.1f}" for size in sizes])
        if not clear and len(sizes) > 2:
            names, needed = "any benchmark", f"{min(sizes):.1f} to {max(sizes):.1f}"
        if min(sizes) >= 100:
            needed = "over 100"
        sentence += f"{';' if clear else ':'} {UNCLEAR} on {names} (detectable: {needed} points)"
    return f"{sentence}."


def findings(analysis: Analysis) -> list[str]:
    by_effect = grouped(analysis.effects.effects, "effect")
    overall = grouped(analysis.effects.means, "effect") or by_effect
    sentences = []
    for key, records in by_effect.items():
        size = "{points:+.1f} points ({ci_low:+.1f} to {ci_high:+.1f})".format_map(overall[key][0])
        sentences.append(
            f"{_sentence(key[0], records)} {'Mean' if len(records) > 1 else 'Size'}: {size}."
        )
    return sentences


def method_note(effects: Sequence[Record]) -> str:
    return (
        f"Paired tests with Holm's correction over m = {effects[0]['family_size']}. Intervals are "
        "95% and unadjusted. Detectable: the effect that this many items find with 80% power."
    )


def caveats(analysis: Analysis) -> list[str]:
    """What a reader must know before quoting the figures."""
    meta, notes = analysis.meta, []
    if any(benchmark["source"] == "sample" for benchmark in meta["benchmarks"]):
        notes.append("sample:* is a model-written, model-labelled sample, not the real benchmark.")
    if meta["replay"]:
        notes.append("This is a replay of the paper's conditions, with padding unmasked.")
    if meta["model"]["dequantised"]:
        notes.append("The GGUF weights were dequantised before scoring.")
    if limit := meta["selection"]["limit"]:
        notes.append(f"At most the first {limit:,} items of each benchmark were scored.")
    if sample := meta["selection"]["sample"]:
        notes.append(f"At most {sample:,} random items of each benchmark were scored.")
    for split in {benchmark["split"] for benchmark in meta["benchmarks"]} - {"dev", None}:
        notes.append(f"The split is {split}, not the paper's development sets.")
    if cut := meta["counts"]["truncated"]:
        notes.append(f"{cut:,} requests were truncated to fit the model.")
    if ties := max(result["ties"] for result in analysis.results):
        notes.append(f"Ties go to the first option; the most in one cell is {ties}.")
    return notes
