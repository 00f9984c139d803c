import gc
import weakref

import pytest

from zseval.plans import plan as plan_module
from zseval.plans.plan import make_plan
from zseval.settings import TaskSettings

BENCHMARKS = ["sample:copa", "sample:csqa", "sample:winogrande"]


def plan_of(benchmarks=BENCHMARKS, **settings):
    return make_plan(TaskSettings(benchmarks, ["cloze", "letters"], "all", shots=2, **settings))


def test_taking_items_gives_the_plan_that_a_sample_of_them_has(monkeypatch):
    whole = plan_of(sample=7)
    expected = plan_of(BENCHMARKS[1:], sample=3)
    positions = {
        benchmark.name: [position for position, _ in reversed(benchmark.items)]
        for benchmark in expected.benchmarks
    }
    monkeypatch.setattr(plan_module, "render", None)
    monkeypatch.setattr(plan_module, "load_benchmarks", None)
    taken = whole.take({**positions, "sample:copa": []})

    assert taken.groups == expected.groups
    assert taken.requests.schema == expected.requests.schema
    assert taken.requests.to_pylist() == expected.requests.to_pylist()
    assert taken.items.equals(expected.items)
    assert taken.benchmarks == expected.benchmarks
    assert taken.info.templates == expected.info.templates
    counts = {entry.name: entry.items for entry in taken.info.benchmarks}
    assert counts == {"sample:csqa": 3, "sample:winogrande": 3}
    assert [entry.items for entry in whole.info.benchmarks] == [7, 7, 7]


@pytest.mark.parametrize("positions", [{"sample:copa": [0, 2]}, {"quiz": [0]}])
def test_an_item_that_the_plan_lacks_cannot_be_taken(positions):
    with pytest.raises(ValueError, match="were not prepared"):
        plan_of(limit=2).take(positions)


def test_nothing_keeps_a_plan_that_its_caller_has_dropped():
    plan = plan_of(limit=1)
    requests, benchmark = weakref.ref(plan.requests), weakref.ref(plan.benchmarks[0])
    del plan
    gc.collect()
    assert (requests(), benchmark()) == (None, None)
