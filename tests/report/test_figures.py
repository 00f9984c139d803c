"""Exported figures stand alone: they say what they show, and nothing in them overlaps."""

from itertools import combinations

import pytest
import scripted
from matplotlib.backends.backend_agg import FigureCanvasAgg

from zseval.analysis.run.analysis import analyse
from zseval.report.document import Figure
from zseval.report.figures.canvas import sheet
from zseval.report.reports import run_report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SERIES = [f"smollm2-sft-with-a-cosine-schedule-and-a-long-warm-up-seed-{n}" for n in range(3)]


def copa(label=MODEL, seed=0, **settings):
    return scripted.record("sample:copa", scripted.noise(seed), label=label, **settings)


def study():
    return [copa()]


def wordings():
    return [copa(label, formats="cloze", variants=3) for label in (MODEL, "gpt2")]


def sizes():
    return [copa(f"{MODEL}-{n}", n, parameters=10**n) for n in (6, 7, 8)]


def checkpoints():
    later = [copa(f"{name}/checkpoint-{n}", n, step=n) for name in SERIES for n in (1000, 100_000)]
    return [copa(), *later]


@pytest.mark.parametrize(
    ("name", "records", "panels", "marks_chance"),
    [
        ("forest", study, 5, False),
        ("bias", study, 1, False),
        ("reliability", study, 1, True),
        ("variants", wordings, 1, True),
        ("size", sizes, 1, False),
        ("curve", checkpoints, 3, True),
    ],
)
def test_a_figure_stands_alone(name, records, panels, marks_chance):
    blocks = run_report(analyse(records())).blocks
    (figure,) = [block for block in blocks if isinstance(block, Figure) and block.name == name]
    canvas = sheet([figure])
    assert len(canvas.axes) == panels

    texts = [*canvas.texts, *(text for legend in canvas.legends for text in legend.texts)]
    words = "".join(text.get_text() for text in texts).replace("\n", "")
    assert MODEL in words
    assert "COPA-like" in words
    assert ("chance" in words) == marks_chance

    renderer = FigureCanvasAgg(canvas).get_renderer()
    boxes = [
        part.get_tightbbox(renderer) for part in (*canvas.axes, *canvas.legends, *canvas.texts)
    ]
    for box in boxes:
        assert canvas.bbox.contains(box.x0, box.y0)
        assert canvas.bbox.contains(box.x1, box.y1)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
