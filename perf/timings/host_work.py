"""Time the host's work on the paper's study, and how much of it a GPU's work would hide.

A stand-in takes the device's place, with GPT-2's tokenizer and a GPU's batch size. First it takes
no time, which leaves the host's work. Then it takes that long in all. Like a GPU, it works through
a queue while the host goes on. The launching of the model's own kernels is not counted.
"""

import argparse
import math
import os
import statistics
import tempfile
import time
from unittest.mock import patch

import torch
import transformers

from perf.shared.measurements import GPT2, hardware, in_new_process, print_table, timed
from zseval.backends.local import transfers
from zseval.backends.local.checks.self_check import SelfCheck
from zseval.backends.local.cpu import lanes
from zseval.backends.local.cpu.process import tune_process
from zseval.backends.local.logits import head, log_softmax
from zseval.backends.local.runner import GPU_BATCH_TOKENS
from zseval.backends.scorers import open_source, stored_scorer
from zseval.plans.plan import make_plan
from zseval.settings import ModelSettings, TaskSettings


class StandIn:
    """A device that computes nothing, and takes a fixed time for each token."""

    def __init__(self, seconds_per_token):
        self._seconds_per_token = seconds_per_token
        self._busy_until = 0.0

    def score_pass(self, _forward, batch):
        start = max(self._busy_until, time.perf_counter())
        self._busy_until = start + self._seconds_per_token * batch.tokens.size
        batch.depths()  # the real pass needs these from the host
        group_count = math.ceil(len(batch.needed) / head.SLOTS_PER_SLICE)
        return log_softmax.score_logits([batch], [()] * group_count, head.SLOTS_PER_SLICE)

    def marker(self, _device):
        return TimedMarker(self._busy_until)


class TimedMarker:
    def __init__(self, reached_at):
        self._reached_at = reached_at

    def is_reached(self):
        return time.perf_counter() >= self._reached_at

    def wait(self):
        time.sleep(max(0.0, self._reached_at - time.perf_counter()))


def zero_scores(_slices, _rows, targets):
    return torch.zeros(2, len(targets))


def measure(model_folder, seconds_per_token, overlaps, data_dir):
    """Give the seconds for the plan and for the scores, and the tokens that the device got."""
    tune_process()  # as the command line does
    transformers.logging.disable_progress_bar()
    device = StandIn(seconds_per_token)
    plan_seconds, plan = timed(make_plan, TaskSettings(data_dir=data_dir))
    source = open_source(model_folder, ModelSettings(device="cpu", batch_tokens=GPU_BATCH_TOKENS))
    with (
        tempfile.TemporaryDirectory() as empty_home,
        patch.dict(os.environ, ZSEVAL_HOME=empty_home),
        patch.object(SelfCheck, "objection_to", return_value=None),
        patch.object(SelfCheck, "checked", lambda _self, _path, _sequences, batches: batches),
        patch.object(lanes, "are_possible", return_value=False),  # a GPU takes one lane
        patch.object(transfers, "works_in_background", return_value=overlaps),
        patch.object(head.Head, "score_pass", staticmethod(device.score_pass)),
        patch.object(transfers, "Marker", device.marker),
        patch.object(log_softmax, "_log_softmax_at", zero_scores),
        stored_scorer(source) as scorer,
    ):
        _ = scorer.backend.runner  # loads the model
        seconds, scored = timed(scorer.score, plan.groups, False)
    return plan_seconds, seconds, scored.info.tokens.computed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the table gives the medians")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder)

        def medians(seconds_per_token, overlaps):
            arguments = (folder, seconds_per_token, overlaps, settings.data_dir)
            runs = [in_new_process(measure, *arguments) for _ in range(settings.repeats)]
            return [statistics.median(column) for column in zip(*runs, strict=True)]

        plan_seconds, host_seconds, tokens = medians(0.0, overlaps=True)
        rows = [["takes no time", "yes", f"{tokens:,.0f}", f"{host_seconds:.1f} s", "1.00"]]
        for overlaps in (True, False):
            _, seconds, computed = medians(host_seconds / tokens, overlaps)
            figures = [f"{computed:,.0f}", f"{seconds:.1f} s", f"{seconds / host_seconds:.2f}"]
            rows.append([f"takes {host_seconds:.1f} s", "yes" if overlaps else "no", *figures])
    print(f"{hardware('cpu')}\nReading and rendering come first, and take {plan_seconds:.1f} s.\n")
    print_table(["The device", "Overlap", "Tokens", "From plan to scores", "Ratio"], rows)


if __name__ == "__main__":
    main()
