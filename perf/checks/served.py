"""Score a Llama model locally, then through llama-server in float32, Q8 and Q4, and compare."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import transformers

import zseval
from perf.shared.llama_files import free_port, llama_server, quantise, write_gguf
from perf.shared.measurements import hardware, print_table, timed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Without these the server keeps keys and values in float16.
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


def accuracy(run):
    return f"{run.results[0]['accuracy']:.0f}"


def differences(local, served):
    """The table's last four columns, which say how a served run differs from the local one."""
    gaps = np.subtract(served.scores()["logprob"], local.scores()["logprob"])
    comparison = zseval.compare(local, served)
    (effect,) = comparison.effects
    bits_per_byte = comparison.measures[-1]
    return [
        f"{np.abs(gaps).max():.4f}",
        f"{effect['fixed']}, {effect['broken']}",
        f"{bits_per_byte['percent']:+.1f}%",
        f"{effect['divergence']:.4f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=100, help="items of COPA")
    parser.add_argument("--out", type=Path, required=True, help="for the GGUF files and the runs")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    out = settings.out
    port = free_port()
    score = partial(
        zseval.evaluate,
        MODEL,
        benchmarks="copa",
        formats="cloze",
        rules="sum",
        limit=settings.limit,
        data_dir=settings.data_dir,
        cache=False,
    )
    seconds, local = timed(partial(score, label="local"))
    local.save(out / "local")
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    write_gguf(model, transformers.AutoTokenizer.from_pretrained(MODEL), out / "F32.gguf")
    rows = [["local", f"{seconds:.0f} s", accuracy(local), "-", "-", "-", "-"]]
    for kind in ("F32", "Q8_0", "Q4_0"):
        file = out / f"{kind}.gguf"
        options = ["--ctx-size", 2048]
        if kind == "F32":
            options += EXACT
        else:
            quantise(out / "F32.gguf", file, kind)
        with llama_server(file, port, *options):
            seconds, run = timed(partial(score, label=kind, server=f"http://127.0.0.1:{port}"))
        run.save(out / kind)
        rows.append([kind, f"{seconds:.0f} s", accuracy(run), *differences(local, run)])
    print(f"{hardware('cpu')}\n")
    print_table(
        [
            "Weights",
            "Time",
            "Accuracy",
            "Largest gap",
            "Fixed, broken",
            "Bits per byte",
            "Divergence",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
