"""--workers, on a real local Ray."""

import os
import signal

import psutil
import pytest
import ray
import tiny

import zseval
from zseval.backends import workers
from zseval.backends.cluster import loopback_only, worker_resources
from zseval.errors import InputError, ZsevalError
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings

SETTINGS = {"benchmarks": ["sample:csqa", "sample:piqa"], "cache": False}

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module", autouse=True)
def stop_ray():
    yield
    ray.shutdown()


def assert_same_as_one_process(run, model_folder):
    single = zseval.evaluate(model_folder, **SETTINGS)
    assert tiny.logprobs(run) == tiny.close_to(tiny.logprobs(single))
    for ours, theirs in zip(run._analysis.cells, single._analysis.cells, strict=True):
        assert ours.items == theirs.items
        assert ours.predictions.tolist() == theirs.predictions.tolist()


@pytest.mark.parametrize("count", [2, 3])
def test_any_number_of_workers_gives_the_same_predictions(count, model_folder):
    run = zseval.evaluate(model_folder, **SETTINGS, workers=count)
    assert_same_as_one_process(run, model_folder)
    scored = [worker["requests"] for worker in run.info["workers"]]
    assert (len(scored), sum(scored)) == (count, run.info["counts"]["distinct"])
    assert all(scored)
    assert run.info["engine"] == "tree"
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [s for s in psutil.net_connections("tcp") if s.pid in {p.pid for p in family}]
    assert {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"} == {
        "127.0.0.1"
    }


def test_a_worker_killed_in_the_middle_of_a_shard(model_folder, tmp_path, monkeypatch):
    marker = tmp_path / "killed"

    class Doomed:
        def __init__(self, *settings):
            self.real = workers._Worker(*settings)  # unpatched in the worker's process

        def cache_key(self):
            return self.real.cache_key()

        def score(self, shard):
            if self.real.rank == 0 and not marker.exists():
                next(self.real.runner.score(list(shard.values())))
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return self.real.score(shard)

    monkeypatch.setattr(workers, "_Worker", Doomed)
    run = zseval.evaluate(model_folder, **SETTINGS, workers=2, batch_tokens=256)
    assert marker.exists()
    assert all(worker["requests"] for worker in run.info["workers"])
    assert_same_as_one_process(run, model_folder)


def test_workers_resume_from_a_single_processs_cache(zseval, model_folder):
    zseval("run", model_folder, "-b", "sample:copa", "--limit", 3)
    (run,) = zseval(
        "run", model_folder, "-b", "sample:copa", "--limit", 3, "--workers", 1, "--json"
    ).json["runs"]
    assert run["counts"]["cached"] == run["counts"]["distinct"]


def test_a_folder_that_a_worker_cannot_see(tmp_path):
    source = ModelSource(str(tiny.save(tiny.model(), tmp_path / "model")), ModelSettings(workers=1))
    source.info("cpu")
    (tmp_path / "model").rename(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="cannot see"):
        workers.RayBackend(source)


def test_a_ray_that_cannot_be_kept_on_loopback_is_not_started(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(ZsevalError, match="set RAY_ADDRESS"), loopback_only():
        pytest.fail("Ray would have started")


@pytest.mark.parametrize(
    ("nodes", "count", "device", "resources"),
    [
        ([{"CPU": 8}, {"CPU": 8}], 1, None, {"num_cpus": 8}),
        ([{"CPU": 8}, {"CPU": 8}], 3, None, {"num_cpus": 4}),
        ([{"CPU": 8, "GPU": 1, "accelerator_type:M3": 1}], 2, None, {"num_cpus": 4}),
        (
            [{"CPU": 8, "GPU": 1, "accelerator_type:M60": 1}],
            1,
            None,
            {"num_gpus": 1, "num_cpus": 0},
        ),
        ([{"CPU": 2}], 3, None, {"num_cpus": 0.5}),
        ([{"CPU": 8, "GPU": 2}], 2, None, {"num_gpus": 1, "num_cpus": 0}),
        ([{"CPU": 8, "GPU": 2}], 4, "cpu", {"num_cpus": 2}),
    ],
)
def test_each_worker_takes_a_gpu_or_a_share_of_the_cores(nodes, count, device, resources):
    assert worker_resources(nodes, count, device) == resources


def test_too_few_gpus():
    with pytest.raises(InputError, match="Ray has 2"):
        worker_resources([{"CPU": 8, "GPU": 2}], 3, None)
