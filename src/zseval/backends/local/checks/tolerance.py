"""How far two right ways to compute a log-probability may differ."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Tolerance(NamedTuple):
    """The largest gap allowed in a log-probability: some nats, plus a share of its size."""

    nats: float
    share: float

    def allows(self, found: ArrayLike, expected: ArrayLike) -> bool:
        return bool(np.allclose(found, expected, rtol=self.share, atol=self.nats))


FULL_PRECISION_TOLERANCE = Tolerance(nats=1e-3, share=1e-4)
HALF_PRECISION_TOLERANCE = Tolerance(nats=0.5, share=0.02)


def largest_gap(found: ArrayLike, expected: ArrayLike) -> float:
    return float(np.abs(np.subtract(found, expected)).max())
