"""--workers, on a real local Ray."""

import os
import signal
from functools import partial

import psutil
import pytest
import ray
import tiny
import torch

import zseval
from perf.shared.llama_files import write_gguf
from zseval.backends import workers
from zseval.backends.cluster import loopback_only, worker_device, worker_resources
from zseval.backends.local.batches import Batch
from zseval.errors import InputError, ZsevalError
from zseval.models.source import ModelSource
from zseval.settings import ModelSettings
from zseval.types import TokenRequest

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


def test_three_workers_give_the_same_predictions_as_one_process(model_folder):
    run = zseval.evaluate(model_folder, **SETTINGS, workers=3)
    assert_same_as_one_process(run, model_folder)
    scored = [worker["requests"] for worker in run.info["workers"]]
    assert (len(scored), sum(scored)) == (3, run.info["counts"]["distinct"])
    assert all(scored)
    assert run.info["engine"] == "tree"
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pids = {process.pid for process in processes}
    listening_on = {
        socket.laddr.ip.removeprefix("::ffff:")
        for socket in psutil.net_connections("tcp")
        if socket.pid in pids and socket.status == "LISTEN"
    }
    assert listening_on == {"127.0.0.1"}


@pytest.mark.parametrize("options", tiny.TARGET_AND_TEXT, ids=["target", "text"])
def test_a_worker_scores_targets_and_texts(options, model_folder):
    on_a_worker = zseval.evaluate(model_folder, **options, workers=1, cache=False)
    local = zseval.evaluate(model_folder, **options)
    assert on_a_worker.metrics() == pytest.approx(local.metrics(), rel=1e-4)


def test_workers_sketch_a_base_and_measure_from_it(model_folder):
    other = tiny.save(tiny.noised(tiny.model(), 0.02), "other")
    metrics = []
    for count in (1, None):
        evaluator = zseval.Evaluator(**tiny.WITH_KL, workers=count, cache=False)
        evaluator(model_folder)
        metrics.append(evaluator(other).metrics())
    assert metrics[0]["t/kl_divergence"] > 0.01
    assert metrics[0] == pytest.approx(metrics[1], rel=1e-3)


@tiny.needs_llama_cpp_python
def test_a_worker_scores_a_gguf_file():
    model = tiny.model("llama")
    write_gguf(model, tiny.tokenizer(), "model.gguf")
    options = {"benchmarks": "sample:copa", "limit": 2, "formats": "cloze"}
    run = zseval.evaluate("model.gguf", **options, workers=1)
    expected = zseval.evaluate(model, tokenizer=tiny.tokenizer(), **options)
    assert tiny.logprobs(run) == pytest.approx(tiny.logprobs(expected), abs=0.05)


def test_a_worker_killed_in_the_middle_of_a_shard(model_folder, tmp_path, monkeypatch):
    marker = tmp_path / "killed"

    class Doomed:
        def __init__(self, *settings):
            self.real = workers._Worker(*settings)  # unpatched in the worker's process

        def cache_key(self):
            return self.real.cache_key()

        def score(self, shard, *arguments):
            if self.real.rank == 0 and not marker.exists():
                next(self.real.runner.score(list(shard.values())))
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return self.real.score(shard, *arguments)

    monkeypatch.setattr(workers, "_Worker", Doomed)
    run = zseval.evaluate(model_folder, **SETTINGS, workers=2, batch_tokens=256)
    assert marker.exists()
    assert all(worker["requests"] for worker in run.info["workers"])
    assert_same_as_one_process(run, model_folder)


def test_a_path_that_fails_its_check_on_one_worker_is_left_by_all(model_folder, monkeypatch):
    class WrongOnOne:
        def __init__(self, *settings):
            self.real = workers._Worker(*settings)  # unpatched in the worker's process
            if self.real.rank == 1:
                real_depths = Batch.depths
                Batch.depths = lambda batch: real_depths(batch).clip(0, 12)

        def cache_key(self):
            return self.real.cache_key()

        def score(self, *arguments):
            return self.real.score(*arguments)

    monkeypatch.setattr(workers, "_Worker", WrongOnOne)
    run = zseval.evaluate(model_folder, **SETTINGS, workers=2, batch_tokens=256)
    assert run.info["counts"]["by_path"] == {"fork": run.info["counts"]["distinct"]}
    assert run.info["checked"]["requests"] > 0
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


def test_a_worker_that_restarts_on_other_weights_stops_the_run(tmp_path):
    source = ModelSource(str(tiny.save(tiny.model(), tmp_path / "model")), ModelSettings(workers=1))
    backend = workers.RayBackend(source)
    tiny.save(tiny.model(seed=1), tmp_path / "model")
    (actor,) = backend._actors
    pid = ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(ZsevalError, match="changed during the run"):
        list(backend.score([TokenRequest((1, 2), (3,))]))
    backend.close()


@pytest.mark.parametrize(("limit", "cores", "threads"), [("", 8, 8), ("2", 8, 2), ("8", 0.5, 1)])
def test_a_worker_keeps_to_the_users_number_of_threads(limit, cores, threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert workers.worker_threads(cores) == threads


def test_a_ray_that_cannot_be_kept_on_loopback_is_not_started(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(ZsevalError, match="set RAY_ADDRESS"), loopback_only():
        pytest.fail("Ray would have started")


@pytest.mark.parametrize(
    ("nodes", "count", "device", "resources"),
    [
        ([{"CPU": 8}, {"CPU": 8}], 1, "cpu", {"num_cpus": 8}),
        ([{"CPU": 8}, {"CPU": 8}], 3, "cpu", {"num_cpus": 4}),
        (
            [{"CPU": 8, "GPU": 1, "accelerator_type:M60": 1}],
            1,
            "cuda",
            {"num_gpus": 1, "num_cpus": 0},
        ),
        ([{"CPU": 2}], 3, "cpu", {"num_cpus": 0.5}),
        ([{"CPU": 8, "GPU": 2}], 2, "cuda", {"num_gpus": 1, "num_cpus": 0}),
        ([{"CPU": 8, "GPU": 2}], 4, "cpu", {"num_cpus": 2}),
    ],
)
def test_each_worker_takes_a_gpu_or_a_share_of_the_cores(nodes, count, device, resources):
    assert worker_resources(nodes, count, device) == resources


def test_too_few_gpus():
    with pytest.raises(InputError, match="Ray has 2"):
        worker_resources([{"CPU": 8, "GPU": 2}], 3, "cuda")


def test_apples_gpu_is_no_cuda_device():
    nodes = [{"Resources": {"CPU": 8, "GPU": 1, "accelerator_type:M3": 1}}]
    assert worker_device(nodes, None) == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use a GPU here")
def test_a_gpu_that_ray_counts_and_torch_cannot_use(model_folder, monkeypatch):
    ray.shutdown()
    monkeypatch.setattr(ray, "init", partial(ray.init, num_gpus=1))
    try:
        run = zseval.evaluate(model_folder, **SETTINGS, workers=1)
        with pytest.raises(InputError, match="torch cannot use the GPU"):
            zseval.evaluate(model_folder, **SETTINGS, workers=1, device="cuda")
    finally:
        ray.shutdown()
    assert run.info["device"] == "cpu"
    assert_same_as_one_process(run, model_folder)
