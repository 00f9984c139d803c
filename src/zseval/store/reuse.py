"""Whether a stored run is the one that a command asks for. No library's version counts."""

from collections import Counter
from typing import TYPE_CHECKING

from zseval.kinds.windows import WINDOWS
from zseval.plans.plan import Plan
from zseval.plans.samples import NestedSamples
from zseval.prompts.schema import PlanInfo, have_same_requests
from zseval.scoring.cache import SCORING_VERSION
from zseval.scoring.encode.text_tokens import chosen_positions
from zseval.scoring.identity import Identity
from zseval.store.record import RunRecord

if TYPE_CHECKING:
    from zseval.models.stored import StoredModel


def is_outdated(record: RunRecord) -> bool:
    return record.info.scoring_version < SCORING_VERSION


def as_far_as_scored(plan: Plan, record: RunRecord) -> Plan:
    """Cut the plan to the size of a run that was scored in rounds. Any other must have it whole."""
    if record.info.rounds is None:
        return plan
    return NestedSamples(plan, record.info.window_counts).of_size(record.info.sample_size)


def differences(record: RunRecord, plan: Plan, source: "StoredModel", replay: bool) -> list[str]:
    """Name the parts in which the stored run differs from the one that is asked for."""
    return [
        *differences_in_plan(record, plan),
        *_differences_in_model(record, source),
        *_differences_in_settings(record, source, replay),
    ]


def differences_in_plan(record: RunRecord, plan: Plan) -> list[str]:
    if not record.items.equals(plan.items):
        return ["items"]  # which changes the prompts too, so they are not named beside it
    stored = record.info.plan
    asked = plan.info
    found = []
    if not have_same_requests(record.scores, plan.requests):
        found.append("prompts")
    elif [t.tokenize for t in stored.templates] != [t.tokenize for t in asked.templates]:
        found.append("tokenisation")
    benchmarks = list(zip(stored.benchmarks, asked.benchmarks, strict=True))
    if any(before.rules != now.rules for before, now in benchmarks):
        found.append("rules")
    if any(before.show_groups != now.show_groups for before, now in benchmarks):
        found.append("--group-by")
    if _chosen_windows(record, stored) != _chosen_windows(record, asked):
        found.append("windows")
    if any(before.max_length != now.max_length for before, now in benchmarks):
        found.append("suite's max_length")
    if any(before.kl != now.kl for before, now in benchmarks):
        found.append("--kl")
    if any(before.lm_eval != now.lm_eval for before, now in benchmarks):
        found.append("task's metrics")
    return found


def _chosen_windows(record: RunRecord, plan: PlanInfo) -> list[list[int]]:
    """List the windows that a plan takes of each text, were it cut as in this run."""
    options = plan.window_options()
    # A run of an older format has all of a text's windows, and did not note their number.
    stored_counts = Counter(WINDOWS.among(record.side_tables)["benchmark"].to_pylist())
    counts = dict(stored_counts) | record.info.window_counts
    return [
        chosen_positions(counts.get(name, 0), options[name])
        for name in plan.texts_sampled_by_window
    ]


def _differences_in_model(record: RunRecord, source: "StoredModel") -> list[str]:
    model = record.info.model
    if "+".join(filter(None, (model.weights, model.adapter_weights))) != source.weights:
        return ["weights"]
    # An older release may have hashed the config and the tokenizer in another way.
    if not is_outdated(record) and model.setup_sha256 != source.setup_hash():
        return ["config or tokenizer" if source.settings.loader is None else "loader or tokenizer"]
    return []


def _differences_in_settings(record: RunRecord, source: "StoredModel", replay: bool) -> list[str]:
    info = record.info
    asked = Identity.of(source.settings, source.dtype_on(info.model.device), replay)
    found = info.identity.differences_from(asked)
    if source.picks_its_dtype and "dtype" in found:
        found.remove("dtype")
    # With --bos or --no-bos, a user may spell out what the stored run did by default.
    if asked.bos is not None and asked.bos == info.start_token and "start token" in found:
        found.remove("start token")
    return found
