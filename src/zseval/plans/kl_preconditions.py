"""What `--kl` refuses before any model is scored."""

from collections.abc import Iterable

from zseval.errors import InputError
from zseval.plans.plan import Plan
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.encode.text_tokens import other_tokens_error
from zseval.scoring.encode.windows import hash_of_all_tokens
from zseval.settings import ModelSettings


def check_can_measure_kl(plan: Plan, settings: ModelSettings, max_kl: float | None) -> None:
    if plan.sketched_groups and settings.server:
        raise InputError(
            "A server does not give the probabilities that KL divergence needs. Drop --server, "
            "which a GGUF file can do without, or add --no-kl."
        )
    if max_kl is not None and not plan.sketched_groups:
        raise InputError(
            "--max-kl is a limit on KL divergence, which is not measured here. Score the base on "
            "a text with --kl, or drop --max-kl."
        )


def check_same_windows(plan: Plan, encoders: Iterable[tuple[str, RequestEncoder]]) -> None:
    """Check that each labelled encoder gives the base's tokens. Without a base, the first is it."""
    texts = [
        group._replace(windows=group.windows._replace(kl=False))
        for group in plan.sketched_groups
        if group.windows
    ]
    base_label = plan.base_sketch.label if plan.base_sketch else None
    base_hashes = set(plan.base_sketch.by_window if plan.base_sketch else ())
    for label, encoder in encoders:
        hashes = set(map(hash_of_all_tokens, encoder.requests_of(texts)))
        if base_label is None:
            base_label, base_hashes = label, hashes
        elif not hashes <= base_hashes:
            raise other_tokens_error(label, base_label)
