"""Score several stored models in turn, each into its folder, keeping the runs that are there."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from zseval.backends.opening import open_source, stored_scorer
from zseval.errors import InputError
from zseval.models.source import ModelSource
from zseval.models.targets import Target
from zseval.names import in_words
from zseval.prompts.plan import Plan
from zseval.scoring.scored import Scored
from zseval.settings import ModelSettings
from zseval.store.folders import newest, rescored_folder
from zseval.store.record import RunRecord, build_record
from zseval.store.reuse import differences, is_outdated
from zseval.store.run_files import is_run, read_record, write_record

log = logging.getLogger(__name__)

Replay = Callable[[ModelSource, Plan], Scored]


class Finished(NamedTuple):
    folder: Path
    record: RunRecord
    is_new: bool


def _open_sources(targets: Sequence[Target], settings: ModelSettings) -> dict[Target, ModelSource]:
    """A trainer may still be writing a checkpoint, so one that does not open is left for later."""
    if settings.server and len(targets) > 1:
        raise InputError("A server holds one model. Name one, and compare the runs afterwards.")
    sources, faults = {}, {}
    for target in targets:
        try:
            source = open_source(target.name, settings)
            source.setup_hash()  # finds the tokenizer's files
            sources[target] = source
        except InputError as error:
            faults[target] = error
    for target, fault in faults.items():
        if not target.series or all(target.series != whole.series for whole in sources):
            raise fault
        log.warning("Skipping %s, which may not be finished yet. %s", target.label, fault)
    return sources


def _place(
    folder: Path, plan: Plan, source: ModelSource, replay: bool
) -> tuple[Path, RunRecord | None]:
    """Where this run belongs, and its record if it is already there."""
    if not is_run(folder):
        return folder, None
    record = read_record(newest(folder))
    if differing := differences(record, plan, source, replay):
        raise InputError(
            f"{folder} holds a finished run that differs in its {in_words(differing)}. It is "
            "never overwritten: pick another --out, or for a subfolder another --label."
        )
    return (rescored_folder(folder), None) if is_outdated(record) else (newest(folder), record)


def sweep(
    folders: Mapping[Target, Path],
    plan: Plan,
    settings: ModelSettings,
    replay: Replay | None = None,
) -> Iterator[Finished]:
    """`replay` scores the encoder-decoder models, if it is given."""
    sources = _open_sources(list(folders), settings)
    replayed = {t for t, source in sources.items() if replay and source.config.is_encoder_decoder}

    def place(target: Target) -> tuple[Path, RunRecord | None]:
        return _place(folders[target], plan, sources[target], target in replayed)

    # Every folder is checked before the first model is scored.
    for target, (folder, record) in [(target, place(target)) for target in sources]:
        if not record:  # another process may have finished it since
            folder, record = place(target)
        if record:
            log.info("%s is already in %s", target.label, folder)
            if record.info.label != target.label:
                log.warning("It keeps the label that it has there, %s.", record.info.label)
            yield Finished(folder, record, False)
            continue
        if folder != folders[target]:
            log.info("%s has an older scoring version. Scoring it again.", folders[target])
        if replay and target in replayed:
            scored = replay(sources[target], plan)
        else:
            with stored_scorer(sources[target]) as scorer:
                scored = scorer.score(plan.groups)
        record = build_record(plan, scored, target.label, target.step)
        write_record(record, folder)
        yield Finished(folder, record, True)
