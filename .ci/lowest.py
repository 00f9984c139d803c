"""Print constraints that hold each dependency at the lowest version that pyproject.toml allows."""

from pathlib import Path

import tomllib

ROOT = Path(__file__).parents[1]

project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in project["dependencies"]:
    if not requirement.startswith("torch"):
        print(requirement.replace(">=", "=="))

# An older torch would bring gigabytes of CUDA with it.
for constraint in (ROOT / "constraints.txt").read_text("utf-8").splitlines():
    if constraint.startswith("torch=="):
        print(constraint)
