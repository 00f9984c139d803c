"""What each strategy gains over zero-shot, against the model's size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from zseval.analysis.study.effects import EffectResult
from zseval.analysis.study.sizes import ModelFamily, SizedModel
from zseval.names import in_words
from zseval.report import phrases
from zseval.report.document import Figure, Panel
from zseval.report.figures.drawing import GREY, PAPER, series_style, values_and_bounds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Gives the gain that a paper reports for the same model, effect and benchmarks.
PublishedGain = Callable[[SizedModel, EffectResult], float]

NAME = "size"
_GAIN_TITLES = {"calibration": "Calibrated", "prompt": "Engineered prompt", "both": "Both"}
# These are factors on the logarithmic axis of sizes.
_STRATEGY_SHIFT = 1.12  # keeps one strategy's interval off the next one's
_PUBLISHED_SHIFT = 1.045
_MARGIN = 1.4


def _size_in_words(parameters: int) -> str:
    for unit, letter in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if parameters >= unit:
            count = parameters / unit
            return f"{count:.0f}{letter}" if count >= 10 else f"{count:.2g}{letter}"
    return str(parameters)


def _draw_family(
    family: ModelFamily, limits: tuple[float, float], published: PublishedGain | None, axes: Axes
) -> None:
    axes.axhline(0, color=GREY, linewidth=1)
    for index, (effect, title) in enumerate(_GAIN_TITLES.items()):
        models = [model for model in family.models if effect in model.effects]
        if not models:
            continue
        style = series_style(index)
        places = [model.parameters * _STRATEGY_SHIFT ** (index - 1) for model in models]
        gains = [model.effects[effect].test.difference for model in models]
        values, lows, highs = values_and_bounds(gains)
        axes.plot(places, values, **style, markersize=4, linewidth=1, label=title)
        axes.vlines(places, lows, highs, style["color"], alpha=0.5)
        if published:
            beside = [place * _PUBLISHED_SHIFT for place in places]
            theirs = [published(model, model.effects[effect]) for model in models]
            axes.plot(beside, theirs, **style, markersize=4, markerfacecolor=PAPER, linestyle="")
    if published:
        axes.plot([], [], "o", color=GREY, markersize=4, markerfacecolor=PAPER, label="published")

    sizes = sorted({model.parameters for model in family.models})
    axes.set(xscale="log", xlim=(sizes[0] / _MARGIN, sizes[-1] * _MARGIN), ylim=limits)
    axes.set(xlabel="parameters", ylabel="gain over zero-shot (points)")
    axes.set_xticks(sizes, [_size_in_words(size) for size in sizes])
    axes.minorticks_off()


def size_figure(
    families: Sequence[ModelFamily], published: PublishedGain | None = None
) -> list[Figure]:
    """Draw a panel for each family, all on one scale. One model alone gets no figure."""
    models = [model for family in families for model in family.models]
    if len(models) < 2:
        return []
    heights = [0.0]
    for model in models:
        for effect in model.effects.keys() & _GAIN_TITLES.keys():
            result = model.effects[effect]
            heights += [result.test.difference.low, result.test.difference.high]
            if published:
                heights.append(published(model, result))
    limits = (min(heights) - 1, max(heights) + 1)

    measured = [phrases.what_was_measured(family.benchmarks) for family in families]
    # Long titles wrap unevenly and shift the panels, so what all share goes in the note.
    is_shared = len(set(measured)) == 1
    panels = []
    for family, benchmarks in zip(families, measured, strict=True):
        title = family.name if is_shared else f"{family.name} on {benchmarks}"
        panels.append(Panel(title, partial(_draw_family, family, limits, published), inches=2.2))
    labels = in_words(model.analysis.label for model in models)
    note = f"The models are {labels}."
    if is_shared:
        note += f" Each is scored on {measured[0]}."
    note += " Vertical lines are 95% intervals."
    if published:
        note += " Hollow points are the published figures."
    return [Figure(NAME, "What each strategy gains, against the model's size", note, panels)]
