"""The figures, as small panels: a page lays them out to fit a phone, and a file in a grid."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zseval.analysis.cells import Cell, by_benchmark
from zseval.analysis.contrasts import UNCLEAR, study_effects
from zseval.analysis.curves import Point, estimate
from zseval.analysis.prompt_spread import families
from zseval.analysis.records import grouped
from zseval.analysis.summary import Analysis
from zseval.prompts.rules import RULES
from zseval.report.document import Figure, Panel
from zseval.types import LETTERS, MEAN, Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Markers differ too, so that nothing rests on colour alone.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
MARKERS = "osD^vP"
GREY, INK, PAPER = "#667080", "#1b2430", "#ffffff"  # the page swaps these in the dark
_VERDICT_STYLES = {
    "helps": (COLOURS[0], COLOURS[0]),
    "hurts": (COLOURS[5], COLOURS[5]),
    UNCLEAR: (GREY, PAPER),
}
_FEWEST_IN_A_JOINED_BIN = 10  # emptier bins are drawn, but are too noisy for the line
_SIZE_SUFFIX = re.compile(r"[-_](small|base|medium|large|xx?l|\d+(\.\d+)?[bm])\b.*", re.IGNORECASE)


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def _columns(records: Sequence[Record], *keys: str) -> list[list[float]]:
    return [[record[key] for record in records] for key in keys]


def _legend(axes: Axes, columns: int) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=columns, columnspacing=1)


def _shown(analysis: Analysis) -> dict[str, int]:
    """The cells that get a colour, by name: the paper's strategies, or else the first few."""
    cells = [cell for cell in analysis.cells if cell.strategy] or analysis.own_cells
    names = list(dict.fromkeys(cell.name for cell in cells))[: len(COLOURS)]
    return {name: index for index, name in enumerate(names)}


def _forest(records: Sequence[Record], limits: tuple[float, float], axes: Axes) -> None:
    axes.axvline(0, color=GREY, linewidth=1)
    for row, record in enumerate(records):
        colour, fill = _VERDICT_STYLES[record["verdict"]]
        axes.hlines(row, record["ci_low"], record["ci_high"], colour, linewidth=2)
        axes.plot(record["points"], row, "o", color=colour, markerfacecolor=fill)
    axes.set_yticks(range(len(records)), [r["benchmark"][:20] for r in records])
    axes.set(ylim=(len(records) - 0.5, -0.5), xlim=limits, xlabel="points")


def _bias(cells: list[Cell], shown: dict[str, int], axes: Axes) -> None:
    def shares(cell: Cell, side: str) -> list[float]:
        bias = cell.bias()[side]
        return [*bias["positions"], bias["shortest"]]

    gold = shares(cells[0], "gold")
    places, width = np.arange(len(gold)), 0.8 / len(cells)
    for at, cell in enumerate(cells):
        colour = _style(shown[cell.name])["color"]
        axes.bar(
            places - 0.4 + width * (at + 0.5),
            shares(cell, "predicted"),
            width,
            color=colour,
            label=cell.name,
        )
    axes.hlines(gold, places - 0.45, places + 0.45, INK, linewidth=1.5, label="gold")
    axes.set_xticks(places, [*LETTERS[: len(gold) - 1], "shortest"])
    axes.set(ylabel="% of items")
    _legend(axes, 5 if cells[0].strategy else 2)


def _reliability(cells: list[Cell], shown: dict[str, int], axes: Axes) -> None:
    axes.plot([0, 100], [0, 100], color=GREY, linestyle="--", linewidth=1)
    for cell in cells:
        confidence, right, counts = np.array(cell.reliability()).T
        style = _style(shown[cell.name])
        joined = counts >= _FEWEST_IN_A_JOINED_BIN
        line = (100 * confidence[joined], 100 * right[joined])
        axes.plot(*line, **style, markersize=3, linewidth=1, label=cell.name)
        axes.scatter(100 * confidence, 100 * right, 5 + 90 * counts / counts.sum(), **style)
    axes.set(xlabel="confidence (%)", ylabel="correct (%)", xlim=(0, 104), ylim=(-4, 104))
    _legend(axes, 4 if cells[0].strategy else 2)


def effect_figure(analysis: Analysis) -> list[Figure]:
    records = analysis.effects.effects + analysis.effects.means
    if not records:
        return []
    room = 0.06 + 0.02 * min(20, max(len(record["benchmark"]) for record in records))
    limits = (
        min(0, *(r["ci_low"] for r in records)) - 1,
        max(0, *(r["ci_high"] for r in records)) + 1,
    )
    panels = [
        Panel(
            analysis.study.effect(effect).title,
            partial(_forest, own, limits),
            room,
            0.9 + 0.24 * len(own),
        )
        for (effect,), own in grouped(records, "effect").items()
    ]
    caption = "Lines are unadjusted 95% intervals. A filled point is clear after Holm's correction."
    return [Figure("forest", "Effects", caption, panels)]


def diagnostic_figures(analysis: Analysis) -> list[Figure]:
    shown = _shown(analysis)

    def panels(draw: Callable[..., None], cells: list[Cell]) -> list[Panel]:
        return [Panel(n, partial(draw, own, shown)) for n, own in by_benchmark(cells).items()]

    cells = [cell for cell in analysis.cells if cell.name in shown]
    sections = [
        Figure(
            "bias",
            "Position and length bias",
            "How often each position, and the shortest option, is predicted. The line marks gold.",
            panels(_bias, cells),
        ),
        Figure(
            "reliability",
            "Reliability",
            "Ten bins; a larger point has more items. Below the diagonal is overconfident.",
            panels(_reliability, [cell for cell in cells if RULES[cell.rule].gives_logprobs]),
        ),
    ]
    return [section for section in sections if section.panels]


def _curves(lines: Mapping[tuple[str, ...], Sequence[Record]], x: str, y: str, axes: Axes) -> None:
    for index, (name, records) in enumerate(lines.items()):
        records = sorted(records, key=lambda record: record[x])
        places, values, low, high = _columns(records, x, y, "ci_low", "ci_high")
        style = _style(index)
        axes.plot(places, values, **style, markersize=4, label=" ".join(name).strip())
        axes.vlines(places, low, high, style["color"], alpha=0.5)
    _legend(axes, 4 if max(len("".join(name)) for name in lines) < 8 else 2)


def _by_size(records: Sequence[Record], axes: Axes) -> None:
    axes.axhline(0, color=GREY, linewidth=1)
    _curves(grouped(records, "family"), "parameters", "points", axes)
    axes.set(xscale="log", xlabel="parameters", ylabel="points")
    sizes = [record["parameters"] for record in records]
    axes.set_xticks(
        sorted({float(f"{size:.2g}") for size in np.geomspace(min(sizes), max(sizes), 4)})
    )
    axes.xaxis.set_major_formatter(
        lambda size, _: f"{size / 1e9:g}B" if size >= 1e9 else f"{size / 1e6:g}M"
    )
    axes.minorticks_off()


def _family(model: Record) -> str:
    """GPT-2's sizes are one family; T5 and Flan-T5, though one architecture, are two."""
    return (
        _SIZE_SUFFIX.sub("", model["id"].rpartition("/")[2])
        if model["revision"]
        else model["family"]
    )


def size_figure(analyses: Sequence[Analysis]) -> list[Figure]:
    sized = [a for a in analyses if a.info["step"] is None and a.info["model"]["parameters"]]
    shared = [name for name in analyses[0].benchmarks if all(name in a.benchmarks for a in sized)]
    records = []
    for analysis in sized if len(sized) > 1 else ():
        effects, means = study_effects(
            analysis.study, [c for c in analysis.cells if c.benchmark in shared], len(shared)
        )
        model = analysis.info["model"]
        placed = {"family": _family(model), "parameters": model["parameters"]}
        records += [{**record, **placed} for record in means or effects]
    panels = [
        Panel(analyses[0].study.effect(e).title, partial(_by_size, own))
        for (e,), own in grouped(records, "effect").items()
    ]
    caption = f"The mean over {', '.join(shared)}, with unadjusted 95% intervals."
    return [Figure("size", "Effects against model size", caption, panels)] if panels else []


def _curve(points: Sequence[Point], measure: str, benchmark: str, axes: Axes) -> None:
    series = list(dict.fromkeys(point.series for point in points))
    for index, name in enumerate(series):
        own = [
            p for p in points if p.series == name and benchmark in (MEAN, *p.analysis.benchmarks)
        ]
        values, low, high, _ = (
            np.array([estimate(p.analysis, measure, benchmark) for p in own], float)
            .reshape(-1, 4)
            .T
        )
        steps, style = [point.step for point in own], _style(index)
        axes.fill_between(steps, low, high, color=style["color"], alpha=0.16, linewidth=0)
        axes.plot(steps, values, **style, markersize=4, label=name)
    if points[0].analysis.info["step"] is None and benchmark in (
        MEAN,
        *points[0].analysis.benchmarks,
    ):
        start = estimate(points[0].analysis, measure, benchmark).mean
        axes.annotate("base", (0, start), (4, 6), textcoords="offset points")
    axes.set(xlabel="training step")
    axes.locator_params(axis="x", nbins=5, integer=True)
    if series[1:]:
        axes.legend()


def curve_figure(points: Sequence[Point], benchmarks: Sequence[str]) -> list[Figure]:
    titles = {
        "accuracy": "Accuracy (%)",
        "gold_probability": "Gold probability",
        "bits_per_byte": "Bits per byte",
    }
    panels = [
        Panel(
            title if name == MEAN else f"{name}: {title.lower()}",
            partial(_curve, points, measure, name),
            inches=2.2,
        )
        for name in benchmarks
        for measure, title in titles.items()
    ]
    name = "curve" if benchmarks == [MEAN] else "curves"
    return [Figure(name, "Learning curves", "Bands are 95% intervals.", panels)] if panels else []


def _dots(rows: Mapping[str, tuple[int, list[Cell]]], axes: Axes) -> None:
    for row, (index, cells) in enumerate(rows.values()):
        lanes = (
            row + np.linspace(-0.22, 0.22, len(cells))[np.argsort([c.format[::-1] for c in cells])]
        )
        axes.scatter(
            [c.accuracy for c in cells], lanes, 12, alpha=0.7, linewidths=0, **_style(index)
        )
        for cell in (cell for cell in cells if cell.format == cell.family):
            axes.vlines(cell.accuracy, row - 0.35, row + 0.35, INK, linewidth=1.5)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="accuracy (%)")


def prompt_figure(analyses: Sequence[Analysis]) -> list[Figure]:
    by_name: dict[str, dict[str, tuple[int, list[Cell]]]] = defaultdict(dict)
    for index, analysis in enumerate(analyses):
        model = f"{analysis.label[-18:]}\n" * (len(analyses) > 1)
        for (benchmark, family, rule), cells in families(analysis.cells).items():
            label = f"{model}{family}:{rule}"
            by_name[benchmark][label + " " * (label in by_name[benchmark]) * index] = (index, cells)
    panels = [
        Panel(name, partial(_dots, rows), 0.42, 0.9 + 0.4 * len(rows))
        for name, rows in by_name.items()
    ]
    return (
        [Figure("variants", "A dot per prompt", "The bar is the usual wording.", panels)]
        if panels
        else []
    )
