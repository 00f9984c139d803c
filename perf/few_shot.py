"""Time one of lm-eval's tasks through its own model and through ZsevalLM, at 0 and 5 shots.

The time is that of `simple_evaluate` as a whole, with the model already loaded.
"""

import argparse

from lm_eval.models.huggingface import HFLM
from local_tasks import TASKS, evaluate_locally
from measuring import GPT2, hardware, print_table, timed

from zseval.integrations import ZsevalLM
from zseval.tasks.download import data_folder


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
    models = [kind(settings.model, **loading) for kind in (HFLM, ZsevalLM)]
    task = ([settings.task], data_folder(settings.data_dir))
    evaluate_locally(models[0], *task, 1)  # lm-eval's lazy imports should count for neither
    rows = []
    for shots in (0, 5):
        (other, theirs), (mine, ours) = (
            timed(evaluate_locally, m, *task, settings.limit, shots) for m in models
        )
        pairs = list(zip(ours[settings.task], theirs[settings.task], strict=True))
        same = sum(all(a[metric] == b[metric] for metric in a["metrics"]) for a, b in pairs)
        rows.append(
            [
                str(shots),
                f"{other:.1f} s",
                f"{mine:.1f} s",
                f"{other / mine:.1f}",
                f"{same} of {len(pairs)}",
            ]
        )
    print(f"{hardware(settings.device)}\n")
    print_table(["Shots", "`hf`", "`zseval`", "Ratio", "Items with the same results"], rows)


if __name__ == "__main__":
    main()
