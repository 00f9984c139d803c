"""Set the sketch's KL divergence beside the exact one, for a model with its weights rounded."""

import argparse
import copy

import numpy as np
import torch
import transformers

import zseval
from perf.shared.measurements import SMOL, print_row, print_table
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings

GROUP = 32  # weights that share a scale
CHUNK = 512


def rounded(model, bits):
    """Round each layer's matrices to the nearest of evenly spaced values."""
    model = copy.deepcopy(model)
    for weight in model.model.layers.parameters():
        if weight.ndim == 2:
            groups = weight.view(-1, GROUP)
            lowest, highest = groups.aminmax(dim=1, keepdim=True)
            step = (highest - lowest) / (2**bits - 1)
            groups.copy_(((groups - lowest) / step).round() * step + lowest)
    return model


def logprobs(model, chunk):
    logits = model(chunk[None, :-1], logits_to_keep=CHUNK // 2 - 1).logits[0]
    return logits.double().log_softmax(-1)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=20, help="of 255 scored tokens each")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()

    base = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    asked = {"benchmarks": "wikitext-chunks", "data_dir": settings.data_dir}
    text = make_plan(TaskSettings(**asked)).items["question"][0].as_py()
    chunks = torch.tensor(tokenizer.encode(text)[: settings.chunks * CHUNK]).view(-1, CHUNK)
    base_logprobs = [logprobs(base, chunk) for chunk in chunks]

    evaluator = zseval.Evaluator(**asked, tokenizer=tokenizer, kl=True, limit=settings.chunks)
    base_run = evaluator(base)
    print_table(["Bits", "Figure", "Exact", "From the sketch", "Error"])
    for bits in (8, 4, 3):
        model = rounded(base, bits)
        record, _ = zseval.compare(base_run, evaluator(model)).fidelity
        exact = np.concatenate(
            [
                (log_p.exp() * (log_p - logprobs(model, chunk))).sum(-1)
                for log_p, chunk in zip(base_logprobs, chunks, strict=True)
            ]
        )
        figures = {
            "value": exact.mean(),
            "median": np.median(exact),
            "p99": np.percentile(exact, 99),
        }
        for name, expected in figures.items():
            error = f"{record[name] / expected - 1:+.2%}"
            print_row([str(bits), name, f"{expected:.4g}", f"{record[name]:.4g}", error])

    # Other batches round differently, as a second run's may.
    again = zseval.evaluate(base, tokenizer=tokenizer, against=base_run, batch_tokens=700)
    print(f"\nAgainst itself: {again.metrics()['wikitext-chunks/kl_divergence']:.2g}")


if __name__ == "__main__":
    main()
