"""Set a run of lm-eval's tasks beside what lm-eval logged for them: each item, and each figure."""

import json
import math
from dataclasses import dataclass, field

from zseval.analysis.run.analysis import Analysis
from zseval.kinds.text import TextCell
from zseval.store.run_files import read_record
from zseval.tasks.lm_eval.metrics import RULE_OF_METRIC

TOLERANCE = 1e-4  # relative; both sides compute in float32, in other batches


@dataclass
class Agreement:
    """One benchmark's comparison."""

    name: str
    items: int = 0
    metrics: list = field(default_factory=list)
    compared: int = 0
    differences: list = field(default_factory=list)

    def compare(self, what, ours, theirs):
        self.compared += 1
        if not math.isclose(ours, theirs, rel_tol=TOLERANCE, abs_tol=1e-7):
            self.differences.append(f"{self.name}, {what}: {ours} against lm-eval's {theirs}")


def _figure(cells, metric):
    """Give our figure for one of lm-eval's metrics, on its scale."""
    for measure in cells[0].measures:
        if measure.name == metric:
            return measure.of(cells[:1])
    return _cell_of_rule(cells, metric).accuracy / 100


def _cell_of_rule(cells, metric):
    (cell,) = [cell for cell in cells if cell.method.rule in (RULE_OF_METRIC[metric], "greedy")]
    return cell


def _item_value(cells, row, metric):
    """Give our numbers for one item's metric, in the form in which lm-eval logs them."""
    first = cells[0]
    if isinstance(first, TextCell):
        counts = first.by_document.words if metric == "word_perplexity" else first.by_document.bytes
        return [-first.by_document.nats[row], counts[row]]
    for measure, (values, _) in first.given_values.items():
        if measure.name == metric:
            return [values[row]]
    if metric == "perplexity":
        return [first.results[row, 0]]
    return [_cell_of_rule(cells, metric).correct[row]]


def _compare_items(agreement, record, cells, results_file):
    task_name = cells[0].benchmark.lm_eval.name
    scores_by_item = {}
    for request in record.scores.select(["benchmark", "item", "logprob"]).to_pylist():
        if request["benchmark"] == agreement.name:
            scores_by_item.setdefault(request["item"], []).append(request["logprob"])
    items = cells[0].items.to_pylist()
    rows = {(item["group"] or task_name, item["id"]): row for row, item in enumerate(items)}
    for task in dict.fromkeys(task for task, _ in rows):
        file = results_file.with_name(results_file.stem.replace("results", f"samples_{task}", 1))
        for line in file.with_name(f"{file.name}.jsonl").read_bytes().splitlines():
            sample = json.loads(line)
            row = rows[task, str(sample["doc_id"])]
            place = f"{task} {sample['doc_id']}"
            agreement.items += 1
            our_scores = scores_by_item[items[row]["item"]]
            for ours, response in zip(our_scores, sample["filtered_resps"], strict=True):
                theirs = response[0] if isinstance(response, list) else response
                agreement.compare(f"a score of {place}", ours, float(theirs))
            for metric in agreement.metrics:
                theirs = sample[metric] if isinstance(sample[metric], list) else [sample[metric]]
                for pair in zip(_item_value(cells, row, metric), theirs, strict=True):
                    agreement.compare(f"{metric} of {place}", *map(float, pair))
    agreement.compare("the number of items", len(items), agreement.items)


def _logged_figures(results, name):
    figures = results["results"][name]
    return {
        key.removesuffix(",none"): figure
        for key, figure in figures.items()
        if key.endswith(",none") and "_stderr" not in key
    }


def agreements(run_folder, results_file):
    """Compare each benchmark of a run with the log of lm-eval's run of the same tasks."""
    results = json.loads(results_file.read_bytes())
    record = read_record(run_folder)
    analysis = Analysis(record)
    found = []
    for benchmark in record.info.plan.benchmarks:
        cells = [cell for cell in analysis.cells if cell.benchmark is benchmark]
        figures = _logged_figures(results, benchmark.lm_eval.name)
        agreement = Agreement(benchmark.name, metrics=list(figures))
        for metric, figure in figures.items():
            agreement.compare(metric, _figure(cells, metric), figure)
        for subtask, subtask_cells in analysis.groups:
            if subtask_cells[0].benchmark is benchmark:
                for metric in figures:
                    theirs = _logged_figures(results, subtask)[metric]
                    agreement.compare(
                        f"{metric} of {subtask}", _figure(subtask_cells, metric), theirs
                    )
        _compare_items(agreement, record, cells, results_file)
        found.append(agreement)
    return found
