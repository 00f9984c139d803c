"""What `zseval compare --check` says of a model in bfloat16, in four bits, and with noise."""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
import transformers
from measuring import print_table

import zseval

MODEL = "distilbert/distilgpt2"
GROUP = 32  # weights that share a scale


def noised(weight):
    return weight + 0.5 * weight.std() * torch.randn_like(weight)


def four_bits(weight):
    groups = weight.t().reshape(-1, GROUP)
    scale = groups.abs().amax(1, keepdim=True) / 7
    return ((groups / scale).round() * scale).view(weight.t().shape).t()


def changed(change):
    """Only the blocks' matrices."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    for weight in model.transformer.h.parameters():
        if weight.ndim == 2:
            weight.data.copy_(change(weight.data))
    return model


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
        command = [sys.executable, "-m", "zseval", "compare", "base", name, "--check", "--json"]
        done = subprocess.run(command, cwd=settings.out, stdout=subprocess.PIPE)
        found = json.loads(done.stdout)
        (effect,), bits = found["effects"], found["measures"][-1]
        accuracy = "{points:+.0f} ({ci_low:+.1f} to {ci_high:+.1f})".format_map(effect)
        ends = (100 * bits[key] / bits["base"] for key in ("difference", "ci_low", "ci_high"))
        rows.append(
            [
                name,
                accuracy,
                "{fixed}, {broken}".format_map(effect),
                "{:+.1f}% ({:+.1f} to {:+.1f})".format(*ends),
                f"{effect['divergence']:.4f}",
                str(done.returncode),
            ]
        )
    print_table(
        ["Weights", "Accuracy", "Fixed, broken", "Bits per byte", "Divergence", "Exit"], rows
    )


if __name__ == "__main__":
    main()
