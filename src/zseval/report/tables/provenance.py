"""How a run was measured."""

from zseval.analysis.run.analysis import Analysis
from zseval.names import counted
from zseval.prompts.strategies import CREDIT
from zseval.report.document import Entry, Row, Table
from zseval.store.record import RunInfo

# `run.json` has the engine's own names, and the kernels that it used.
_PATHS_IN_WORDS = {
    None: "all from the cache",
    "tree": "with shared prefixes computed once",
    "fork": "with shared prefixes computed once",
    "folded": "with most of each shared prefix computed once",
    "folded-layers": "with the layers' products computed once for each shared prefix",
    "shared-encoder": "with each prompt encoded once",
    "padded": "in ordinary batches",
    "plain": "one request at a time",
    "llama.cpp": "by llama.cpp, with shared prefixes computed once",
    "llama.cpp-plain": "by llama.cpp, one request at a time",
}


def _how_it_was_scored(analysis: Analysis) -> str:
    info = analysis.info
    model = analysis.info.model
    path = _PATHS_IN_WORDS.get(info.engine, f"by {info.engine}")
    facts = [f"{model.dtype} on {model.device}", path]
    if info.workers:
        facts.append(counted(len(info.workers), "worker"))
    if info.identity.chat:
        facts.append("as a chat")
    if model.server:
        facts.append(f"{model.server['model']} at {model.server['address']}")
    if info.start_token:
        facts.append("with a start token")
    return ", ".join(facts)


def _how_it_was_checked(info: RunInfo) -> str:
    checked = info.checked
    if checked is None:
        return "No scores were computed here, or the run is older than this check."
    if checked.requests > 0:
        sentence = (
            f"A plain forward pass of {counted(checked.requests, 'request')} gave the same scores, "
            f"to within {checked.largest_gap:.2g} nats."
        )
    elif set(info.counts.by_path) <= {"plain", "llama.cpp-plain"} and info.counts.by_path:
        sentence = "Each request had a plain forward pass of its own, which needs no check."
    else:
        sentence = "No request of this run was scored again."
    if checked.too_large > 0:
        too_large = counted(checked.too_large, "request")
        sentence += f" A plain pass of {too_large} would have needed too much memory."
    return sentence


def provenance_table(analysis: Analysis) -> Table:
    info = analysis.info
    model = analysis.info.model
    counts = analysis.info.counts
    when = f"{info.created}, {info.timings.scoring_seconds:.1f} seconds"
    requests = [f"{counts.requests:,} in all, of which {counts.distinct:,} differ"]
    for count, what in (
        (counts.cached, "came from the cache"),
        (counts.truncated, "lost the start of their prompt, which was too long"),
        (counts.split_at_join, "had their option tokenised alone, as one token spanned the join"),
    ):
        if count > 0:
            requests.append(f"{count:,} {what}")
    rows: list[Row] = [
        ["Model", Entry(model.id, f"an adapter on {model.base}" if model.base else "")],
        ["Weights", Entry(model.weights or "not recorded", model.adapter_weights or "")],
        ["Scoring", Entry(_how_it_was_scored(analysis), when)],
        ["Requests", "; ".join(requests)],
        ["Self-check", _how_it_was_checked(info)],
        ["Versions", ", ".join(f"{name} {version}" for name, version in info.versions.items())],
    ]
    size = model.weights_bytes and f"{model.weights_bytes:,} bytes"
    if stored_as := [fact for fact in (size, model.quantisation) if fact]:
        rows.insert(2, ["Size", ", ".join(stored_as)])
    for benchmark in info.plan.benchmarks:
        facts = [benchmark.origin, counted(benchmark.items, "item")]
        if benchmark.split:
            facts.insert(1, f"{benchmark.split} split")
        hashes = [f"{file}: SHA-256 {digest[:16]}" for file, digest in benchmark.sha256.items()]
        rows.append([benchmark.name, Entry(", ".join(facts), "; ".join(hashes))])
    credit = CREDIT if any(cell.strategy for cell in analysis.cells) else ""
    return Table("provenance", "How it was measured", ["", ""], rows, credit, labels=2)
