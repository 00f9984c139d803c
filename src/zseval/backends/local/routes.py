"""Choose each request's path: the fastest that the model can take, and that has passed so far."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from zseval.backends.local.caller import Caller
from zseval.backends.local.logits.head import Head
from zseval.backends.local.outliers import has_outliers
from zseval.backends.local.passes import scoring_mode
from zseval.backends.local.paths.folded import FoldedLayersPath, FoldedPath
from zseval.backends.local.paths.fork import ForkPath
from zseval.backends.local.paths.padded import PaddedPath
from zseval.backends.local.paths.path import ScoringPath
from zseval.backends.local.paths.plain import PlainPath
from zseval.backends.local.paths.shared_encoder import SharedEncoderPath
from zseval.backends.local.paths.tree import TreePath
from zseval.models.architectures import is_encoder_decoder, is_stock, rope_regimes
from zseval.scoring.kept import Kept
from zseval.scoring.prefixes import TokenSequence

log = logging.getLogger(__name__)

Route = tuple[ScoringPath, list[TokenSequence]]
FindFault = Callable[[ScoringPath], str | None]  # says why the checks rule a path out


class Router:
    def __init__(self, caller: Caller, head: Head, kept: Kept) -> None:
        self._model = caller.model
        self._config = getattr(caller.model, "config", None)
        path_types: list[type[ScoringPath]]
        if is_encoder_decoder(self._config):
            path_types = [SharedEncoderPath, PaddedPath]
        else:
            # Forking comes before folding, which runs recurrent layers on every whole row. On a
            # CPU that took Qwen3.5 1.6 times as long or more. No GPU has compared the two.
            path_types = [TreePath, ForkPath, FoldedPath, FoldedLayersPath, PaddedPath]
        self.fast_paths = [make(caller, head, kept) for make in path_types]  # fastest first
        self.plain_path = PlainPath(caller, head)
        # By a path's name, once it has been considered: why it does not suit the model, or None.
        self._objections: dict[str, str | None] = {}
        self._explained_paths: set[str] = set()

    def routes(self, sequences: Sequence[TokenSequence], find_fault: FindFault) -> list[Route]:
        """Group the sequences that may share batches, each group with its fastest path."""
        regime_of = rope_regimes(self._config)
        groups_by_length: dict[int, tuple[int, ScoringPath]] = {}
        groups: dict[tuple[int, ScoringPath], list[TokenSequence]] = defaultdict(list)
        for sequence in sequences:
            length = sequence.length
            if length not in groups_by_length:
                regime = regime_of(length)
                groups_by_length[length] = regime, self._fastest_path(length, regime, find_fault)
            groups[groups_by_length[length]].append(sequence)
        # Shorter inputs go first, since dynamic RoPE keeps the frequencies of a longer one.
        by_regime = sorted(groups, key=lambda regime_and_path: regime_and_path[0])
        return [(path, groups[regime, path]) for regime, path in by_regime]

    def _fastest_path(self, length: int, regime: int, find_fault: FindFault) -> ScoringPath:
        reasons = []
        chosen: ScoringPath = self.plain_path
        for path in self.fast_paths:
            reason = self._objection_to(path) or find_fault(path)
            if reason is None and path.accepts(length, regime):
                chosen = path
                break
            reasons.append(reason or "the input is too long")
        if chosen.slow_notice and chosen.name not in self._explained_paths:
            self._explained_paths.add(chosen.name)
            # What rules out the slowest fast path is why none is left, so the rest is not said.
            if len(reasons) > 1 and reasons[-1] == reasons[-2]:
                reasons = reasons[-1:]
            log.warning("%s: %s.", chosen.slow_notice, "; ".join(dict.fromkeys(reasons)))
        return chosen

    def _objection_to(self, path: ScoringPath) -> str | None:
        if path.name not in self._objections:
            self._objections[path.name] = self._find_objection(path)
        return self._objections[path.name]

    def _find_objection(self, path: ScoringPath) -> str | None:
        if has_outliers(self._model):
            return "its 8-bit layers would make each score depend on the rest of its batch"
        if path.needs_stock_model and not is_stock(self._model):
            return "its class is not one of transformers' own"
        with scoring_mode(self._model):
            return path.objection()
