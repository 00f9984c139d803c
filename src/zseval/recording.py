"""Score a model on a plan, in rounds if there is a budget, and give its run's record."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from zseval.backends.local.history import HistoryKeeper
from zseval.backends.scorers import live_scorer, open_source, stored_encoder, stored_scorer
from zseval.models.generators import generators_restored
from zseval.models.stored import StoredModel
from zseval.plans.kl_preconditions import check_same_windows
from zseval.plans.plan import Plan
from zseval.plans.samples import NestedSamples, window_counts
from zseval.plans.unreadable_options import unreadable_options
from zseval.plans.unscored_bytes import unscored_bytes
from zseval.results.base_run import BaseRun
from zseval.rounds import Rounds
from zseval.scoring.encode.encoder import RequestEncoder
from zseval.scoring.encode.encoder_cache import EncoderCache
from zseval.scoring.scored import Scored, UnreadableOptions, UnscoredBytes
from zseval.scoring.scorer import Scorer
from zseval.scoring.tally import Tally
from zseval.settings import BudgetSettings, ModelSettings
from zseval.store.record import RunRecord, build_record


class _LostText(NamedTuple):
    """What one encoder's tokenizer loses of a plan."""

    encoder: RequestEncoder
    plan: Plan
    unreadable_options: list[UnreadableOptions]
    unscored_bytes: list[UnscoredBytes]


class Recorder:
    """Scores all of one Evaluator's models, and keeps what a later one can reuse. It saves none."""

    def __init__(
        self,
        settings: ModelSettings,
        budget: BudgetSettings,
        base: BaseRun | None,
        *,
        is_distributed: bool,
        shows_progress: bool,
    ) -> None:
        self._settings = settings
        self._budget = budget
        self._base = base
        self._is_distributed = is_distributed
        self._shows_progress = shows_progress
        self._encoder_cache = EncoderCache()
        self._histories = HistoryKeeper()
        self._lost_text: _LostText | None = None  # kept so that the next call encodes nothing
        self._timed_size: int | None = None  # the sample that the first model's time allowed

    @generators_restored()
    def record_of(self, model: Any, plan: Plan, label: str | None, step: int | None) -> RunRecord:
        """Score a stored model, given by its name, or one in memory."""
        if isinstance(model, str):
            source = open_source(model, self._settings)
            *_, record = self.stored_records(source, plan, label or model, step)
            return record
        with live_scorer(
            model, self._settings, self._encoder_cache, self._is_distributed, self._histories
        ) as scorer:
            *_, record = self._records(scorer, plan, label or scorer.backend.info.id, step)
        return record

    def stored_records(
        self, source: StoredModel, plan: Plan, label: str, step: int | None, stored_size: int = 0
    ) -> Generator[RunRecord, None, None]:
        """Yield a stored model's run, or under a budget, its run after each round.

        Rounds yield only samples of more than `stored_size` items of each benchmark.
        """
        if not self._budget.has_rounds:
            scored = self.score_stored(source, plan)
            yield _with_its_size(build_record(plan, scored, label, step), source)
            return
        with stored_scorer(source, self._encoder_cache) as scorer:
            for record in self._records(scorer, plan, label, step, stored_size):
                yield _with_its_size(record, source)

    def score_stored(self, source: StoredModel, plan: Plan) -> Scored:
        """Score a stored model that is already located, on the whole plan."""
        with stored_scorer(source, self._encoder_cache) as scorer:
            return self._score(scorer, plan)

    def replays(self, source: StoredModel) -> bool:
        """Whether this model's scores replay the paper's conditions, as only `reproduce` does."""
        return False

    def keep_to_the_sample_of(self, first: RunRecord) -> None:
        """Under `time`, give later models this run's sample. Only the first run given counts."""
        is_timed_alone = self._budget.time is not None and not self._budget.stop_early
        if is_timed_alone and self._timed_size is None:
            self._timed_size = first.info.sample_size

    def needs_more_than(self, stored: RunRecord, plan: Plan) -> bool:
        """Whether a stored sample of this plan is to be enlarged."""
        return not self._rounds(plan, stored.info.window_counts).end_with(stored)

    def check_same_tokens(self, sources_by_label: Mapping[str, StoredModel], plan: Plan) -> None:
        """Refuse, before any model is scored, one that could have no KL divergence."""
        # A loader's tokenizer comes only with its model, so there each is checked in its turn.
        if plan.sketched_groups and self._settings.loader is None:
            encoders = (
                (label, stored_encoder(source, self._encoder_cache))
                for label, source in sources_by_label.items()
            )
            check_same_windows(plan, encoders)

    def _rounds(self, plan: Plan, window_counts: Mapping[str, int]) -> Rounds:
        samples = NestedSamples(plan, window_counts)
        return Rounds(samples, self._budget, self._base, self._timed_size)

    def _records(
        self, scorer: Scorer, plan: Plan, label: str, step: int | None, stored_size: int = 0
    ) -> Iterator[RunRecord]:
        def record_of(sample: Plan, tally: Tally | None) -> RunRecord:
            return build_record(sample, self._score(scorer, sample, tally), label, step)

        if self._budget.has_rounds:
            rounds = self._rounds(plan, window_counts(plan, scorer.encoder))
            yield from rounds.records(scorer, record_of, stored_size, self._shows_progress)
        else:
            yield record_of(plan, None)

    def _score(self, scorer: Scorer, plan: Plan, tally: Tally | None = None) -> Scored:
        """Score the plan, and note what the model's tokenizer loses of it."""
        scored = scorer.score(plan.groups, self._shows_progress, tally)
        lost_text = self._text_lost_by(scorer.encoder, plan)
        info = msgspec.structs.replace(
            scored.info,
            unreadable_options=lost_text.unreadable_options,
            unscored_bytes=lost_text.unscored_bytes,
            window_counts=window_counts(plan, scorer.encoder),
        )
        return scored._replace(info=info)

    def _text_lost_by(self, encoder: RequestEncoder, plan: Plan) -> _LostText:
        kept = self._lost_text
        if kept and kept.plan is plan and kept.encoder is encoder:
            return kept
        lost_text = _LostText(
            encoder,
            plan,
            unreadable_options(encoder.tokenizer, plan.benchmarks),
            unscored_bytes(encoder.adapter, plan),
        )
        # Only the whole plan is asked for again, so a part of it does not take its place.
        is_a_part = kept is not None and len(plan.groups) < len(kept.plan.groups)
        if not is_a_part:
            self._lost_text = lost_text
        return lost_text


def _with_its_size(record: RunRecord, source: StoredModel) -> RunRecord:
    """Note the weights' size last, since only scoring fetches those of a model on the Hub."""
    model = record.info.model
    model = replace(model, weights_bytes=source.weights_bytes() or model.weights_bytes)
    return replace(record, info=msgspec.structs.replace(record.info, model=model))
