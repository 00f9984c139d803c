"""The tables behind the answer."""

from collections.abc import Sequence

from zseval.analysis.contrasts import UNCLEAR
from zseval.analysis.records import Tested, grouped
from zseval.analysis.summary import Analysis
from zseval.names import in_words
from zseval.prompts.rules import RULES
from zseval.report.document import BEST, Entry, Rows, Table
from zseval.report.wording import cell_name, change, detectable_size, p_value, terms, with_interval
from zseval.types import MEAN, Record

_GROUP_COLUMNS = 4  # cells that fit beside each other in 80 columns


def group_tables(analysis: Analysis) -> list[Table]:
    names = list(dict.fromkeys(map(cell_name, analysis.groups)))
    tables = []
    for some in (names[at : at + _GROUP_COLUMNS] for at in range(0, len(names), _GROUP_COLUMNS)):
        rows: Rows = []
        for (benchmark, group), cells in grouped(analysis.groups, "benchmark", "group").items():
            own = {cell_name(cell): cell for cell in cells}
            rows.append(
                [
                    benchmark,
                    group or "(none)",
                    f"{cells[0]['n']:,}",
                    *(with_interval(own.get(name)) for name in some),
                ]
            )
        title = f"Accuracy by {in_words(dict.fromkeys(map(str, analysis.groupings.values())))}"
        tables.append(Table("groups", title, ["benchmark", "group", "n", *some], rows, labels=2))
    return tables


def grid_tables(analysis: Analysis) -> list[Table]:
    """Each benchmark's rules by formats."""
    winners = {b["benchmark"]: {cell_name(b), *b["tied_with"]} for b in analysis.best}
    tables = []
    for (benchmark,), cells in grouped(analysis.results_and_means, "benchmark").items():
        formats = list(dict.fromkeys(cell["format"] for cell in cells))
        rows: Rows = []
        for (rule,), own in grouped(cells, "rule").items():
            figures = {
                c["format"]: with_interval(c, BEST * (cell_name(c) in winners.get(benchmark, ())))
                for c in own
            }
            rows.append(
                [Entry(rule, RULES[rule].summary), *(figures.get(name, "-") for name in formats)]
            )
        note = "n = {n:,}, chance {chance:.1f}.".format_map(cells[0])
        tables.append(
            Table(
                "grid", f"Rules by formats: {benchmark}", ["rule", *formats], rows, note, brief=True
            )
        )
    return tables


def format_range_tables(analysis: Analysis) -> list[Table]:
    if not analysis.spreads:
        return []
    rule = analysis.spreads[0]["rule"]
    rows: Rows = []
    for own in (spread for spread in analysis.spreads if spread["rule"] == rule):
        cells = [
            r
            for r in analysis.own_results
            if (r["benchmark"], r["rule"]) == (own["benchmark"], rule)
        ]
        ends = [
            Entry(
                f"{end:.1f}",
                in_words(c["format"] for c in cells if c["accuracy"] == end)
                if own["points"]
                else "all tie",
            )
            for end in (own["lowest"], own["highest"])
        ]
        rows.append([own["benchmark"], *ends, f"{own['points']:.1f}"])
    return [
        Table(
            "formats",
            f"The range over formats, under {rule}",
            ["benchmark", "lowest", "highest", "range"],
            rows,
        )
    ]


def effect_tables(
    name: str, title: str, effects: Sequence[Tested], means: Sequence[Tested]
) -> list[Table]:
    if not effects:
        return []
    rows: Rows = []
    benchmarks = {record["benchmark"] for record in effects}
    for record in (*effects, *means):
        is_partial = record["benchmark"] == MEAN and len(record["benchmarks"]) < len(benchmarks)
        where = Entry(record["benchmark"], ", ".join(record["benchmarks"]) * is_partial)
        judgement = Entry(
            record["verdict"],
            detectable_size(record["detectable"]) * (record["verdict"] == UNCLEAR),
        )
        subject = cell_name(record) if "format" in record else record["effect"]
        rows.append(
            [
                where,
                subject,
                judgement,
                change(record),
                p_value(record["p"]),
                p_value(record["p_adjusted"]),
            ]
        )
    header = [
        "benchmark",
        "cell" if "format" in effects[0] else "effect",
        "verdict",
        "points",
        "p",
        "adj. p",
    ]
    note = (
        f"Paired tests with Holm's correction over m = {effects[0]['family_size']}. Intervals are "
        "95% and unadjusted. Detectable: the effect that this many items find with 80% power."
    )
    note += f" The means form a family of {means[0]['family_size']}." if means else ""
    return [Table(name, title, header, rows, note, labels=3, minor=(4,))]


def cell_table(analysis: Analysis) -> Table:
    results: Sequence[Record] = analysis.own_results
    measures = ("gold_probability", "bits_per_byte", "brier", "ece")
    rows: Rows = [
        [
            r["benchmark"],
            cell_name(r),
            with_interval(r),
            str(r["ties"]),
            *("-" if r[name] is None else f"{r[name]:.3f}" for name in measures),
        ]
        for r in results
    ]
    header = [
        "benchmark",
        "cell",
        "accuracy",
        "ties",
        "gold probability",
        "bits per byte",
        "Brier",
        "ECE",
    ]
    note = f"Percent correct, with Wilson's 95% intervals. {terms(analysis, results)}"
    return Table("cells", "Every cell", header, rows, note, labels=2)


def prompt_spread_table(analysis: Analysis) -> Table:
    rows: Rows = [
        [
            own["benchmark"],
            f"{own['family']}:{own['rule']}",
            *(f"{figure:.1f}" for figure in (own["lowest"], own["median"], own["highest"])),
            "-" if own["base"] is None else f"{own['base']:.1f} #{own['base_rank']}",
            f"{own['spread']:.1f}",
            "yes" if own["differ"] else "not clear",
        ]
        for own in analysis.prompt_spreads
    ]
    header = ["benchmark", "prompts", "low", "median", "high", "base", "spread", "differ"]
    note = (
        f"Over up to {max(own['prompts'] for own in analysis.prompt_spreads)} prompts. Base: the "
        "usual wording, and its rank. Spread: the prompts' standard deviation, without item noise."
    )
    return Table("prompts", "Accuracy over the prompts", header, rows, note, labels=2, minor=(3,))


def prompt_spread_sentences(analysis: Analysis) -> list[str]:
    """Whether calibration, or any later rule, narrows the spread of the first."""
    records = analysis.prompt_spreads
    spreads = {(r["benchmark"], r["family"], r["rule"]): r["spread"] for r in records}
    sentences = []
    for (rule, first), own in grouped(
        (r for r in records if r["against_rule"]), "rule", "against_rule"
    ).items():
        clear = [
            f"{word} it on "
            + in_words(
                f"{r['benchmark']}'s {r['family']} "
                f"({spreads[r['benchmark'], r['family'], first]:.1f} "
                f"to {r['spread']:.1f})"
                for r in some
            )
            for (word,), some in grouped(own, "spread_verdict").items()
            if word != UNCLEAR
        ]
        sentences.append(
            f"Against the spread under {first}, {rule} "
            f"{'; '.join(clear) or 'makes no clear difference'}."
        )
    return sentences


def provenance_table(analysis: Analysis) -> Table:
    info, model = analysis.info, analysis.info["model"]
    how = [
        f"{info['dtype']} on {info['device']}",
        info["engine"] or "all from the cache",
        *info["kernels"],
    ]
    how += [f"{len(info['workers'])} workers"] * bool(info["workers"]) + ["as a chat"] * bool(
        info["chat"]
    )
    how += ["{model} at {address}".format_map(info["server"])] if info["server"] else []
    how += ["with a start token"] * bool(info["start_token"])
    counts = (
        "{requests:,} in all, {distinct:,} distinct, {cached:,} cached, {truncated:,} truncated, "
        "{split_at_join:,} split at the join"
    )
    rows: Rows = [
        ["Model", Entry(model["id"], f"an adapter on {model['base']}" * bool(model["base"]))],
        ["Weights", Entry(model["weights"] or "not recorded", model["adapter_weights"] or "")],
        [
            "Scoring",
            Entry(
                ", ".join(how),
                f"{info['created']}, {info['timings']['scoring_seconds']:.1f} seconds",
            ),
        ],
        ["Requests", counts.format_map(info["counts"])],
        ["Versions", ", ".join(f"{name} {version}" for name, version in info["versions"].items())],
    ]
    for own in info["benchmarks"]:
        facts = [own["origin"], own["split"] and f"{own['split']} split", f"{own['items']:,} items"]
        hashes = "; ".join(
            f"{file}: SHA-256 {digest[:16]}" for file, digest in own["sha256"].items()
        )
        rows.append([own["name"], Entry(", ".join(filter(None, facts)), hashes)])
    return Table("provenance", "Provenance", ["", ""], rows, analysis.study.credit, labels=2)
