"""Score a Llama model locally, then through llama-server in float32, Q8 and Q4, and compare."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import transformers
from llama_files import free_port, llama_server, quantise, write_gguf
from measuring import hardware, print_table, timed

import zseval

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Without these the server keeps keys and values in float16.
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=100, help="items of COPA")
    parser.add_argument("--out", type=Path, required=True, help="for the GGUF files and the runs")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    out, port = settings.out, free_port()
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
    rows = [["local", f"{seconds:.0f} s", f"{local.results[0]['accuracy']:.0f}", *"----"]]
    for kind in ("F32", "Q8_0", "Q4_0"):
        if kind != "F32":
            quantise(out / "F32.gguf", out / f"{kind}.gguf", kind)
        with llama_server(out / f"{kind}.gguf", port, "--ctx-size", 2048, *EXACT * (kind == "F32")):
            seconds, run = timed(partial(score, label=kind, server=f"http://127.0.0.1:{port}"))
        run.save(out / kind)
        gap = np.abs(np.subtract(*(own.scores()["logprob"] for own in (run, local)))).max()
        found = zseval.compare(local, run)
        (effect,), bits = found.effects, found.measures[-1]
        flips = "{fixed}, {broken}".format_map(effect)
        changes = [f"{gap:.4f}", flips, f"{bits['percent']:+.1f}%", f"{effect['divergence']:.4f}"]
        rows.append([kind, f"{seconds:.0f} s", f"{run.results[0]['accuracy']:.0f}", *changes])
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
