"""The sketch: enough of a model's next-token distributions to measure another's distance from it.

Whole distributions would take gigabytes. For each scored token, a sketch has the most probable
tokens, and then some random draws from all the others. docs/protocol.md has the method.
"""

import math
import zlib
from array import array

import numpy as np
from numpy.typing import NDArray

from zseval.types import Floats, Tokens

TOP_COUNT = 64
DRAW_COUNT = 64
SKETCH_WIDTH = TOP_COUNT + DRAW_COUNT
IMPOSSIBLE = -1e4  # stands for a log-probability of minus infinity, so that sums stay finite
_LEAST_MASS = 1e-7  # float32 cannot tell a smaller one from what rounding leaves

# What `Score.by_token` holds for each token: of a base, and of a model that is set against one.
SKETCH = np.dtype([("tokens", "<i4", SKETCH_WIDTH), ("logprobs", "<f4", SKETCH_WIDTH)])
DEPARTURE = np.dtype([("divergence", "<f4"), ("top_token", "<i4")])


def random_numbers(scored_tokens: Tokens) -> NDArray[np.float32]:
    """Give the numbers from 0 to 1 that decide a window's draws, the same in any batch."""
    seed = zlib.crc32(array("q", scored_tokens).tobytes())
    return np.random.default_rng(seed).random((len(scored_tokens), DRAW_COUNT), np.float32)


def divergences(base_logprobs: NDArray[np.float32], logprobs: NDArray[np.float32]) -> Floats:
    """Estimate KL(base ‖ model) in nats for each row, from both at the tokens of a sketch."""
    log_p = base_logprobs.astype(np.float64)
    log_q = logprobs.astype(np.float64)
    # Models often differ in the unused tokens that pad their vocabularies. One of those would
    # make the divergence infinite, so it counts only as far as the base finds it likely.
    log_q = np.where(log_q <= IMPOSSIBLE, np.minimum(log_p, math.log(_LEAST_MASS)), log_q)

    top_p = np.exp(log_p[:, :TOP_COUNT])
    top_q = np.exp(log_q[:, :TOP_COUNT])
    among_the_top = (top_p * (log_p - log_q)[:, :TOP_COUNT]).sum(axis=1)

    tail_p = np.maximum(1 - top_p.sum(axis=1), _LEAST_MASS)
    tail_q = np.maximum(1 - top_q.sum(axis=1), _LEAST_MASS)
    of_the_tails_mass = tail_p * np.log(tail_p / tail_q)

    ratios = (log_q - log_p)[:, TOP_COUNT:]
    log_mean_ratio = np.logaddexp.reduce(ratios, axis=1) - math.log(DRAW_COUNT)
    # Like a sample's variance, this is too low by one part in the number of draws.
    within_the_tail = (log_mean_ratio - ratios.mean(axis=1)) * DRAW_COUNT / (DRAW_COUNT - 1)

    total = among_the_top + of_the_tails_mass + tail_p * within_the_tail
    return np.asarray(np.maximum(total, 0))  # rounding can leave it just under zero
