"""Keep the scores of the paper's runs, so that its figure can be drawn again without the hours.

A run's folder holds the benchmarks' text, which is not ours to publish. A file in scores/ has only
the numbers and the model's description, and the benchmarks' own files give back the rest.
"""

import json
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zseval.paper import published
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings
from zseval.store.record import SCORE_FIELDS, RunInfo, RunRecord
from zseval.tasks.catalog import PAPER_FIVE

FOLDER = Path(__file__).with_name("scores")
# float32 halves the files. The counts that they give are checked against measured.csv.
SCHEMA = pa.schema(
    [
        ("benchmark", pa.string()),
        ("logprob", pa.float32()),
        ("tokens", pa.int32()),
        ("greedy", pa.bool_()),
    ]
)


def file_of(model):
    return FOLDER / f"{model.partition('/')[2]}.parquet"


def keep(record):
    """Add a run's scores to its model's file, so that a model can be run a benchmark at a time."""
    file = file_of(record.info.model.id)
    scores = record.scores.select(SCHEMA.names).cast(SCHEMA)
    if file.exists():
        earlier = pq.read_table(file, schema=SCHEMA)
        is_replaced = pc.field("benchmark").isin(scores["benchmark"].unique())
        scores = pa.concat_tables([earlier.filter(~is_replaced), scores])
    described = scores.replace_schema_metadata({"run": json.dumps(record.info.as_json())})
    FOLDER.mkdir(exist_ok=True)
    pq.write_table(described, file, compression="zstd", compression_level=19, use_dictionary=False)


def info_in(file):
    return RunInfo.from_json(json.loads(pq.read_schema(file).metadata[b"run"]))


def _restored(file, plan):
    kept = pq.read_table(file)
    in_order = pa.concat_tables(kept.filter(pc.field("benchmark") == name) for name in PAPER_FIVE)
    scores = plan.requests
    for name, column_type in SCORE_FIELDS:
        scores = scores.append_column(name, in_order[name].cast(column_type))
    info = msgspec.structs.replace(info_in(file), plan=plan.info)
    return RunRecord(info, plan.items, scores)


def _has_all_five(file):
    return file.exists() and len(pq.read_table(file)["benchmark"].unique()) == len(PAPER_FIVE)


def whole_runs():
    """Give the run of each model that has all five benchmarks. This reads their files."""
    plan = make_plan(TaskSettings(benchmarks=list(PAPER_FIVE)))
    files = [file_of(model) for model in published.paper_models()]
    return [_restored(file, plan) for file in files if _has_all_five(file)]
