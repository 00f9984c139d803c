"""Set zseval's figures for a model's GGUF files beside llama-perplexity's, on the same chunks."""

import argparse
import re
import subprocess
from pathlib import Path

import zseval
from perf.shared.llama_files import quantised_files, write_wikitext
from perf.shared.measurements import SMOL, hardware, print_row, print_table

KINDS = ("F16", "Q8_0", "Q4_K_M", "Q2_K")
# Each measure, with what llama-perplexity prints before it.
FIGURES = {
    "token_perplexity": r"(?:Final estimate: PPL =|Mean PPL\(Q\)\s*:)",
    "kl_divergence": r"Mean\s+KLD:",
    "top_token_agreement": r"Same top p:",
}


def their_figures(file, text, settings, is_base):
    command = ["llama-perplexity", "--offline", "-m", file, "-f", text, "--chunks", settings.chunks]
    # A build with BLAS dequantises the weights for larger batches, and so skips its own kernels.
    command += ["--ubatch-size", 16, "--kl-divergence-base", settings.out / "logits.bin"]
    command += [] if is_base else ["--kl-divergence"]
    finished = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
    output = finished.stdout + finished.stderr
    matches = {name: re.search(rf"{words}\s*([\d.]+)", output) for name, words in FIGURES.items()}
    return {name: float(match[1]) for name, match in matches.items() if match}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=SMOL)
    parser.add_argument("--chunks", type=int, default=20)
    parser.add_argument("--out", type=Path, required=True, help="for the GGUF files")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()

    files = quantised_files(settings.model, settings.out, KINDS)
    text = write_wikitext(settings.out, settings.data_dir)
    evaluator = zseval.Evaluator(
        benchmarks="wikitext-chunks", kl=True, limit=settings.chunks, data_dir=settings.data_dir
    )
    print(f"{hardware('cpu')}\n")
    print_table(["File", "Measure", "zseval", "llama-perplexity"])
    for file in files:
        ours = evaluator(file).metrics()
        for name, theirs in their_figures(file, text, settings, file == files[0]).items():
            print_row([file.stem, name, f"{ours[f'wikitext-chunks/{name}']:.5g}", f"{theirs:.5g}"])


if __name__ == "__main__":
    main()
