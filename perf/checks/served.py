"""Score a Llama model locally and through llama-server, both in float32, and compare."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import transformers

import zseval
from perf.shared.llama_files import free_port, llama_server, write_gguf
from perf.shared.measurements import hardware, print_table, timed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Without these the server keeps keys and values in float16.
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=100, help="items of COPA")
    parser.add_argument("--out", type=Path, required=True, help="for the GGUF file")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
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
    local_seconds, local = timed(score)
    file = settings.out / "F32.gguf"
    settings.out.mkdir(parents=True, exist_ok=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    write_gguf(model, transformers.AutoTokenizer.from_pretrained(MODEL), file)
    port = free_port()
    with llama_server(file, port, "--ctx-size", 2048, *EXACT):
        served_seconds, served = timed(partial(score, server=f"http://127.0.0.1:{port}"))
    gap = np.abs(np.subtract(served.scores()["logprob"], local.scores()["logprob"])).max()
    print(f"{hardware('cpu')}\n")
    row = [f"{local_seconds:.0f} s", f"{served_seconds:.0f} s", f"{gap:.4f}"]
    print_table(["Local", "Through llama-server", "Largest gap"], [row])


if __name__ == "__main__":
    main()
