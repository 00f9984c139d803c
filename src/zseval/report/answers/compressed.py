"""Whether models are compressed forms of their base, and which are closest to it."""

from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.compare.fidelity import closeness, has_distances
from zseval.analysis.compare.sizes import are_one_model, has_quantised
from zseval.names import in_words


def is_of_compressed_models(comparison: Comparison) -> bool:
    if not comparison.pairs or comparison.has_seeds:
        return False
    systems = comparison.systems
    return (has_quantised(systems) and are_one_model(systems)) or has_distances(comparison)


def closeness_sentences(comparison: Comparison) -> list[str]:
    """Say which of the card's KL divergences differ by more than chance."""
    changes = closeness(comparison)
    alike = [
        in_words([change.base.name, change.other.name])
        for change in changes
        if not change.test.is_significant
    ]
    if alike:
        pairs = "; ".join(dict.fromkeys(alike))
        return [f"KL divergence does not differ significantly between {pairs}."]
    return ["Every gap in KL divergence between these models is significant."] if changes else []
