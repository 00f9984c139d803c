"""Time what an Evaluator's calls on CORE cost a training, with a model that does almost nothing.

It uses only the public interface. To time another version beside this one, put that version's
`src` on PYTHONPATH.
"""

import argparse
import logging
import statistics
import tempfile
import time

import transformers
from torch import nn

import zseval
from perf.shared.measurements import GPT2, hardware, print_table, timed

VOCABULARY = 256


class FewIds:
    """GPT-2's tokens, with so few different ids that their logits cost next to nothing."""

    def __init__(self):
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2).backend_tokenizer

    def encode(self, text):
        return [token % VOCABULARY for token in self._tokenizer.encode(text).ids]


class AlmostNothing(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, 4)
        self.head = nn.Linear(4, VOCABULARY)

    def forward(self, ids):
        return self.head(self.tokens(ids).cumsum(1).tanh())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=500, help="the items of each task")
    parser.add_argument("--calls", type=int, default=4)
    parser.add_argument("--pause", type=float, default=15, help="seconds of training between calls")
    parser.add_argument("--skip", nargs="*", default=["core:squad", "core:coqa"])
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    logging.disable(logging.WARNING)

    model = AlmostNothing()
    asked = {"suite": "core", "limit": settings.limit, "skip": settings.skip}
    asked |= {"tokenizer": FewIds(), "bos_token_id": 0, "data_dir": settings.data_dir}
    with tempfile.TemporaryDirectory() as out:
        making, evaluator = timed(lambda: zseval.Evaluator(**asked, out=out, progress=False))
        calls = []
        for step in range(settings.calls):
            seconds, _ = timed(lambda step=step: evaluator(model, step=step).metrics())
            calls.append(seconds)
            time.sleep(settings.pause)  # in which the page is drawn
    first, *later = calls
    print(f"{hardware('cpu')}\n")
    row = [f"{seconds:.1f} s" for seconds in (making, first, statistics.median(later))]
    print_table(["Making the Evaluator", "First call", "Later calls"], [row])


if __name__ == "__main__":
    main()
