"""The kinds of benchmark. Each owns its requests, what a run stores of it, and its measures.

CORE and lm-eval are no kinds. They are sources, which word their own requests and pick a kind.
"""

from zseval.kinds.choice import Choice
from zseval.kinds.generated import Generated
from zseval.kinds.kind import Kind
from zseval.kinds.own_metric import OwnMetric
from zseval.kinds.target import Target
from zseval.kinds.text import Text

KINDS = (Choice(), Target(), Text(), OwnMetric(), Generated())
SIDE_TABLES = tuple({table.name: table for kind in KINDS for table in kind.side_tables}.values())


def kind_named(item_kind: str) -> Kind:
    return next(kind for kind in KINDS if item_kind in kind.item_kinds)
