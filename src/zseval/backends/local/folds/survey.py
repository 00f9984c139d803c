"""What watching a model shows: which of its parts may be folded, and which makes the logits."""

import logging
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

from torch import nn

from zseval.backends.local.caller import Caller
from zseval.backends.local.folds.operations import ProductKind
from zseval.backends.local.folds.sightings import Sightings
from zseval.backends.local.folds.watcher import Part, SeenProduct, watch
from zseval.errors import ZsevalError, first_line
from zseval.models.architectures import is_encoder_decoder

log = logging.getLogger(__name__)


class Survey(NamedTuple):
    parts: frozenset[Part] = frozenset()  # those that may be folded
    head: Part | None = None  # the one of them that makes the logits
    embeddings: Sequence[nn.Module] = ()
    has_half_precision_products: bool = False
    # The head's product, if it gives half precision and can be told from all other products.
    half_precision_head: ProductKind | None = None
    dtype_of_products: str | None = None
    sightings: Sightings = Sightings()


def survey(caller: Caller) -> Survey:
    """Find the model's slotwise parts, and its head. A model that cannot be watched has none."""
    if is_encoder_decoder(getattr(caller.model, "config", None)):  # no such model is folded
        return Survey()
    try:
        products, sightings = watch(caller)
    except ZsevalError:
        raise
    except Exception as error:  # whatever the model raises, the other paths may still suit it
        log.info("The model's layers could not be watched (%s).", first_line(error))
        return Survey()
    parts = [product.largest_part for product in products]
    found = Survey(
        parts=frozenset(part for part in parts if part is not None),
        embeddings=[module for module in caller.model.modules() if type(module) is nn.Embedding],
        has_half_precision_products=any(product.is_half_precision for product in products),
        dtype_of_products="float8" if sightings.has_float8 else _usual_dtype(products),
        sightings=sightings,
    )

    # The head is the last product that is wide enough. Some models pad it past the vocabulary.
    wide = [product for product in products if product.kind.output_width >= caller.vocabulary]
    if not wide:
        return found
    return found._replace(
        head=_head_part(wide[-1], products),
        half_precision_head=_half_precision_head(wide[-1], products),
    )


def _usual_dtype(products: Sequence[SeenProduct]) -> str | None:
    if not products:
        return None
    return str(mode(product.dtype for product in products)).removeprefix("torch.")


def _head_part(head: SeenProduct, products: Sequence[SeenProduct]) -> Part | None:
    """Give the part that makes the logits, if folding can tell it from all other parts."""
    if isinstance(head.largest_part, nn.Module):
        return head.largest_part
    # A product in no module, as `F.linear` on a parameter is, is known only by its sizes.
    parts = [product.largest_part for product in products]
    return head.largest_part if parts.count(head.largest_part) == 1 else None


def _half_precision_head(head: SeenProduct, products: Sequence[SeenProduct]) -> ProductKind | None:
    kinds = [product.kind for product in products]
    if head.is_half_precision and kinds.count(head.kind) == 1:
        return head.kind
    return None
