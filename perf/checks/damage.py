"""What `zseval compare --check` says of a model in bfloat16, in four bits, and with noise."""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
import transformers

import zseval
from perf.shared.measurements import print_table

MODEL = "distilbert/distilgpt2"
GROUP = 32  # weights that share a scale


def noised(weight):
    return weight + 0.5 * weight.std() * torch.randn_like(weight)


def four_bits(weight):
    """Round each group of weights to the 15 steps from -7 to 7 times its scale."""
    groups = weight.t().reshape(-1, GROUP)
    scale = groups.abs().amax(1, keepdim=True) / 7
    rounded = (groups / scale).round() * scale
    return rounded.view(weight.t().shape).t()


def changed(change):
    """Load the model, and apply a change to its blocks' matrices."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    for weight in model.transformer.h.parameters():
        if weight.ndim == 2:
            weight.data.copy_(change(weight.data))
    return model


def check_against_base(name, folder):
    """Run `zseval compare --check` on a saved run, and give its row of the table."""
    command = [sys.executable, "-m", "zseval", "compare", "base", name, "--check", "--json"]
    process = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
    comparison = json.loads(process.stdout)
    (accuracy,) = comparison["effects"]
    bits = comparison["measures"][-1]
    change, low, high = (
        100 * bits[key] / bits["base"] for key in ("difference", "ci_low", "ci_high")
    )
    return [
        name,
        f"{accuracy['points']:+.0f} ({accuracy['ci_low']:+.1f} to {accuracy['ci_high']:+.1f})",
        f"{accuracy['fixed']}, {accuracy['broken']}",
        f"{change:+.1f}% ({low:+.1f} to {high:+.1f})",
        f"{accuracy['divergence']:.4f}",
        str(process.returncode),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="for the runs")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    score = partial(
        zseval.evaluate,
        benchmarks="copa",
        formats="plain",
        rules="sum",
        limit=100,
        data_dir=settings.data_dir,
    )
    score(MODEL).save(settings.out / "base")
    runs = {
        "bfloat16": score(MODEL, dtype="bfloat16"),
        "four bits": score(changed(four_bits)),
        "noised": score(changed(noised)),
    }
    rows = []
    for name, run in runs.items():
        run.save(settings.out / name)
        rows.append(check_against_base(name, settings.out))
    print_table(
        ["Weights", "Accuracy", "Fixed, broken", "Bits per byte", "Divergence", "Exit"], rows
    )


if __name__ == "__main__":
    main()
