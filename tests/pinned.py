"""The runs of each kind that format 3 stored, laid out as each situation needs them."""

import json
import shutil
from pathlib import Path

STORED = Path(__file__).with_name("fixtures") / "kinds-v3"
KINDS = ("choice", "target", "text", "own-metric", "core")
# Each situation's runs, as their folder, label and step; and the command that reads them.
SITUATIONS = {
    "one": ([("a", "a", None)], "report a"),
    "two": ([("a", "a", None), ("b", "b", None)], "compare a b"),
    "many": ([(name, name, None) for name in "abc"], "report a b c"),
    "checkpoints": ([(f"t/step-{n}", f"t/step-{n}", n) for n in (10, 20, 30)], "report t"),
    "recipes": (
        [(name, name, None) for name in ("a/seed-0", "b/seed-0", "a/seed-1", "b/seed-1")],
        "compare a b --seeds",
    ),
}


def laid_out(kind, situation):
    """Copy the runs into the working folder, and give the command's arguments."""
    runs, command = SITUATIONS[situation]
    for number, (folder, label, step) in enumerate(runs):
        info = Path(shutil.copytree(STORED / kind / str(number), folder), "run.json")
        info.write_text(json.dumps(json.loads(info.read_text()) | {"label": label, "step": step}))
    return command.split()
