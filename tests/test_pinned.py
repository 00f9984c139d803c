"""Each kind's stored runs give the released figures, in each situation.

The fixtures and their expected output are never regenerated: users hold runs like them.
"""

import json
import re

import pinned
import pytest

# The figures that the changelog names as changed, each in the situations that it concerns.
CHANGED = {
    # A perplexity gets its interval from its logarithm.
    r"measures\[\w*perplexity\]\.ci_(low|high)": ("two", "many", "checkpoints"),
    # Over seeds, it is also averaged and tested on its logarithm.
    r"(recipes|recipe_results)\[\w*perplexity\]": ("recipes",),
}
# A ranking by a benchmark without an accuracy allows for all its pairs of models, as any does.
RANKED_BY = {"text": "bits_per_byte", "own-metric": "acc"}


def is_changed(path, kind, situation):
    of_ranking = rf"measures\[{RANKED_BY.get(kind)}\]\.(p_adjusted|family_size)"
    changed = CHANGED | {of_ranking: ("many",)}
    return any(re.search(pattern, path) for pattern in changed if situation in changed[pattern])


def differences(found, expected, path=""):
    """Yield each place at which the output lacks what is expected. It may have further keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            yield from differences(found[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for found_part, part in zip(found, expected, strict=True):
            measure = part.get("measure", "") if isinstance(part, dict) else ""
            yield from differences(found_part, part, f"{path}[{measure}]")
    elif isinstance(expected, float):
        if found != pytest.approx(expected, rel=1e-6, abs=1e-9):
            yield path
    elif found != expected:
        yield path


@pytest.mark.parametrize("situation", pinned.SITUATIONS)
@pytest.mark.parametrize("kind", pinned.KINDS)
def test_the_released_figures_stay(kind, situation, zseval, monkeypatch):
    monkeypatch.setattr("zseval.cli.report_commands.as_html", lambda *_: b"")  # drawing is slow
    expected = json.loads((pinned.STORED / kind / "expected.json").read_text())[situation]
    found = zseval(*pinned.laid_out(kind, situation), "--json").json
    assert {p for p in differences(found, expected) if not is_changed(p, kind, situation)} == set()
