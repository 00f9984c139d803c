"""Local copies of the Hub's data sets, so that lm-eval's own tasks run unchanged with no network.

`datasets` takes a folder such as Rowan/hellaswag, under the working folder, for the Hub's data set.
"""

import json
from pathlib import Path

import yaml


def write_copy(root, dataset_path, dataset_name, splits):
    """Add one configuration of a data set. `splits` has each split's rows."""
    folder = Path(root, dataset_path)
    name = dataset_name or "default"
    (folder / name).mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (folder / name / f"{split}.jsonl").write_text(lines)
    configs = [
        {
            "config_name": config.name,
            "data_files": [
                {"split": file.stem, "path": f"{config.name}/{file.name}"}
                for file in sorted(config.iterdir())
            ],
        }
        for config in sorted(folder.iterdir())
        if config.is_dir()
    ]
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n")
