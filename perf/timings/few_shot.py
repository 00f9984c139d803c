"""Time one of lm-eval's tasks through its own model and through ZsevalLM, at 0 and 5 shots.

The time is that of `simple_evaluate` as a whole, with the model already loaded.
"""

import argparse

from lm_eval.models.huggingface import HFLM

from perf.shared.local_tasks import TASKS, evaluate_locally
from perf.shared.measurements import GPT2, hardware, print_table, timed
from zseval.integrations import ZsevalLM
from zseval.tasks.download import data_folder


def have_same_results(our_record, their_record):
    return all(our_record[metric] == their_record[metric] for metric in our_record["metrics"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=GPT2, help="a causal model")
    parser.add_argument("--task", choices=TASKS.values(), default="openbookqa")
    parser.add_argument("--limit", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8, help="lm-eval's")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    loading = {"device": settings.device, "dtype": "float32", "batch_size": settings.batch_size}
    their_model = HFLM(settings.model, **loading)
    our_model = ZsevalLM(settings.model, **loading)

    def evaluate(model, limit, shots):
        folder = data_folder(settings.data_dir)
        return evaluate_locally(model, [settings.task], folder, limit, shots)[settings.task]

    evaluate(their_model, limit=1, shots=0)  # lm-eval's lazy imports should count for neither
    rows = []
    for shots in (0, 5):
        their_seconds, their_records = timed(evaluate, their_model, settings.limit, shots)
        our_seconds, our_records = timed(evaluate, our_model, settings.limit, shots)
        same_count = sum(map(have_same_results, our_records, their_records))
        rows.append(
            [
                str(shots),
                f"{their_seconds:.1f} s",
                f"{our_seconds:.1f} s",
                f"{their_seconds / our_seconds:.1f}",
                f"{same_count} of {len(their_records)}",
            ]
        )
    print(f"{hardware(settings.device)}\n")
    print_table(["Shots", "`hf`", "`zseval`", "Ratio", "Items with the same results"], rows)


if __name__ == "__main__":
    main()
