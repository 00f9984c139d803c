"""Models against a base, in tables and sentences."""

from collections.abc import Sequence

from zseval.analysis.checking import MAX_BITS_PERCENT
from zseval.analysis.comparing import Comparison
from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.records import Tested
from zseval.report.document import Entry, Rows, Table
from zseval.report.wording import (
    MEASURE_NAMES,
    cell_name,
    change,
    interval,
    model_entry,
    p_value,
    size,
    verdict,
)
from zseval.types import MEAN

SMOOTH_NOTE = (
    "Bits per byte (lower is better) and gold probability show a change on far fewer items than "
    "accuracy does, but a change in them is not always a loss of accuracy."
)


def bits_change(comparison: Comparison, effect: Tested) -> Entry:
    bits = comparison.measure_beside(effect, "bits_per_byte")
    low, high = (
        None if end is None else 100 * end / bits["base"]
        for end in (bits["ci_low"], bits["ci_high"])
    )
    return Entry(f"{bits['percent']:+.1f}%", interval(low, high, "+.1f"), verdict(bits).mark)


def _bits_sentence(comparison: Comparison) -> str:
    bits = comparison.measure_beside(comparison.overall, "bits_per_byte")
    judgement = UNCLEAR if bits["verdict"] == UNCLEAR else f"clearly {verdict(bits).text}"
    return (
        f"from {bits['base']:.2f} to {bits['base'] + bits['difference']:.2f} "
        f"({bits['percent']:+.1f}%): {judgement}."
    )


def bits_warning(comparison: Comparison) -> str:
    """Where accuracy alone would hide a large loss."""
    bits = comparison.measure_beside(comparison.overall, "bits_per_byte")
    is_hidden = (
        bits["verdict"] == "hurts" != comparison.overall["verdict"]
        and bits["percent"] > MAX_BITS_PERCENT
    )
    return (
        f"For {comparison.other.label}, bits per byte go {_bits_sentence(comparison)}" * is_hidden
    )


def comparison_sentence(comparison: Comparison) -> str:
    overall, names = comparison.overall, (comparison.other.label, comparison.base.label)
    wording = {
        "helps": "{} is clearly more accurate than {}",
        "hurts": "{} is clearly less accurate than {}",
        UNCLEAR: "{} is not clearly more or less accurate than {}",
    }
    sentence = f"{wording[overall['verdict']].format(*names)}: {size(overall)}."
    return f"{sentence} Bits per byte go {_bits_sentence(comparison)}"


def difference_tables(comparisons: Sequence[Comparison]) -> list[Table]:
    """A row per model, in the columns of the headlines."""
    if not comparisons:
        return []
    names = list(dict.fromkeys(name for c in comparisons for name in c.shared_items))
    rows: Rows = []
    for comparison in comparisons:
        own = {effect["benchmark"]: change(effect) for effect in comparison.headline_effects}
        mean = [change(comparison.overall) if len(own) == len(names) else "-"] * (len(names) > 1)
        bits = bits_change(comparison, comparison.overall)
        rows.append(
            [model_entry(comparison.other), *(own.get(name, "-") for name in names), *mean, bits]
        )
    header: list[Entry | str] = [
        "model",
        *names,
        *[MEAN] * (len(names) > 1),
        Entry("bits", "per byte"),
    ]
    title = f"Difference from {comparisons[0].base.label}"
    return [
        Table(
            "differences",
            title,
            header,
            rows,
            "In points, on shared items. Fewer bits are better.",
            brief=True,
        )
    ]


def comparison_table(comparison: Comparison) -> Table:
    rows: Rows = []
    means = [comparison.overall] * (len(comparison.headlines) > 1)
    for effect in (*comparison.headline_effects, *means):
        within = {None: [], True: ["yes"], False: ["no"]}[effect["no_worse"]]
        name = Entry(effect["benchmark"], "" if effect in means else cell_name(effect))
        flips = [f"{effect['fixed']:,}", f"{effect['broken']:,}", f"{effect['changed']:,}"]
        rows.append(
            [
                name,
                change(effect),
                bits_change(comparison, effect),
                *flips,
                f"{effect['divergence']:.4f}",
                *within,
            ]
        )
    header: list[Entry | str] = [
        "benchmark",
        "accuracy",
        Entry("bits", "per byte"),
        "fixed",
        "broken",
        "changed",
        "divergence",
    ]
    header += (
        [] if comparison.margin is None else [Entry("within", f"{comparison.margin:g} points")]
    )
    counts = comparison.shared_items
    note = (
        f"The runs share {sum(counts.values()):,} items. Changed: "
        "from one wrong option to another. "
        f"Divergence: mean KL from the base's probabilities, in nats. {SMOOTH_NOTE}"
    )
    title = f"{comparison.other.label} minus {comparison.base.label}"
    return Table("comparison", title, header, rows, note, minor=(5, 6))


def measures_table(comparison: Comparison) -> Table:
    rows: Rows = [
        [
            m["benchmark"],
            m["format"],
            MEASURE_NAMES[m["measure"]],
            verdict(m),
            f"{m['base']:.3f}",
            Entry(f"{m['difference']:+.3f}", interval(m["ci_low"], m["ci_high"], "+.3f")),
            p_value(m["p_adjusted"]),
        ]
        for m in comparison.measures
    ]
    header = ["benchmark", "format", "measure", "verdict", "base", "change", "adj. p"]
    note = "Paired t tests on the `sum` scores, with Holm's correction within each measure."
    return Table(
        "measures", f"Smooth measures of {comparison.other.label}", header, rows, note, labels=4
    )


def prompts_ahead_tables(comparison: Comparison) -> list[Table]:
    rows: Rows = [
        [benchmark, f"{family}:{rule}", *(str(counts[side]) for side in (-1, 0, 1))]
        for (benchmark, family, rule), counts in comparison.prompts_ahead().items()
    ]
    header = ["benchmark", "prompts", comparison.base.label, "level", comparison.other.label]
    return (
        [Table("ahead", "On how many prompts each is ahead", header, rows, labels=2)]
        if rows
        else []
    )
