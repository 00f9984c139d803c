"""Assemble the Scorer for a stored model."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from zseval.core import import_extra
from zseval.engine.cache import ScoreCache
from zseval.engine.loading import StoredEngine
from zseval.engine.scorer import LocalScorer
from zseval.engine.source import ModelSource
from zseval.engine.tokenising import RequestEncoder


@contextmanager
def stored_scorer(source: ModelSource, progress: bool = True) -> Iterator[LocalScorer]:
    options = source.options
    encoder = RequestEncoder(source.load_tokenizer(), source.config, options.chat, options.system)
    with ExitStack() as stack:
        if options.workers:
            import_extra("ray", "ray")
            from zseval.engine.workers import RayEngine

            engine: RayEngine | StoredEngine = RayEngine(source)
        else:
            engine = StoredEngine(source)
        stack.callback(engine.close)
        identity = engine.identity()
        cache = ScoreCache(source.name, identity) if options.cache else None
        yield LocalScorer(encoder, engine, cache, progress)
