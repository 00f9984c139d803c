"""The engine on a CUDA device. Without one, every test here is skipped."""

import own_models
import pytest
import tiny
import torch

from zseval import evaluate
from zseval.backends.local.paths.plain import plain_score
from zseval.backends.local.runner import Runner
from zseval.scoring import tally
from zseval.scoring.encode.windows import rolling_windows
from zseval.types import TokenRequest

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

OWN_MODULES = {"nanogpt": own_models.NanoGptLike, "nanochat": own_models.NanochatLike}
MODELS = [*tiny.FAMILIES, "gpt2", "bloom", "t5", "bart", *OWN_MODULES]
SAMPLE = ("-b", "sample:copa", "-b", "sample:piqa")


def built(name):
    if name in OWN_MODULES:
        return own_models.built(OWN_MODULES[name])
    return tiny.family(name) if name in tiny.FAMILIES else tiny.model(name)


def tokens(count, seed):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randint(1, 200, (count,), generator=generator).tolist())


def questions():
    """Enough for several tiles in a row, all after the same examples."""
    examples = tokens(60, seed=0)
    requests = []
    for number in range(1, 21):
        context = examples + tokens(2 * number, seed=number)
        requests += [TokenRequest(context, tokens(length, seed=length)) for length in (1, 4, 9)]
    return requests


def path_on_a_cpu(model):
    runner = Runner(model)
    tiny.all_scores(runner, questions()[:3])
    (path,) = runner.work.paths
    return path


def plain_logprobs(model, requests):
    with torch.no_grad():
        return torch.tensor([plain_score(model, request).logprob for request in requests])


@pytest.mark.parametrize("name", MODELS)
def test_float32_equals_a_plain_pass_in_one_batch_and_in_many(name):
    model = built(name)
    path = path_on_a_cpu(model)
    for budget in (None, 150):
        tiny.assert_equals_plain(model.cuda(), questions(), path, budget)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_half_precision_is_as_near_to_float32_as_a_plain_pass_is(name, dtype):
    path = path_on_a_cpu(built(name))
    model = built(name).to("cuda", dtype)
    runner = Runner(model, batch_tokens=400)
    fast = torch.tensor([score.logprob for score in tiny.all_scores(runner, questions())])
    plain = plain_logprobs(model, questions())
    exact = plain_logprobs(model.float(), questions())
    assert set(runner.work.paths) == {path}
    # The median leaves out the few requests in which rounding picks another expert.
    assert (fast - exact).abs().median() <= 2 * (plain - exact).abs().median()


@pytest.mark.parametrize("window", [None, 1024])
def test_a_long_input_equals_a_plain_pass(window):
    model = tiny.model("mistral", sliding_window=window, max_position_embeddings=10_000)
    requests = rolling_windows(tokens(12_000, seed=0), 0, 10_000)
    tiny.assert_equals_plain(model.cuda(), requests, "tree")


@pytest.mark.parametrize("name", ["gpt2", "t5"])
def test_a_run_in_overlapping_parts_equals_the_cpus(name, zseval, tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "SMALLEST_PART", 40)
    folder = tiny.save(tiny.model(name), tmp_path / "model")
    command = ("run", folder, *SAMPLE, "--dtype", "float32", "--batch-tokens", 500, "--json")
    on_cpu = zseval(*command, "--device", "cpu", "--out", "cpu").json
    on_gpu = zseval(*command, "--device", "cuda", "--out", "gpu").json
    assert on_gpu["results"] == on_cpu["results"]
    assert "scores come from the cache" in zseval(*command, "--device", "cuda").err


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_verify_agrees(device, dtype, zseval, tmp_path):
    model = tiny.model("mistral", sliding_window=512, max_position_embeddings=2048)
    folder = tiny.save(model, tmp_path / "model")
    shown = zseval("verify", folder, "--device", device, "--dtype", dtype).out
    assert shown.startswith("The tree path agrees")


@pytest.mark.parametrize("name", ["gpt2", *OWN_MODULES])
def test_autocast_in_a_training_loop_stays_near_float32_and_changes_no_setting(name):
    model = built(name).cuda().train()
    options = {"tokenizer": tiny.tokenizer(), "benchmarks": "sample:copa", "formats": "cloze"}
    exact = evaluate(model, **options)
    rounded = evaluate(model, autocast=torch.bfloat16, **options)
    assert rounded.info["engine"] == exact.info["engine"]
    assert tiny.logprobs(rounded) == pytest.approx(tiny.logprobs(exact), rel=0.02)
    assert model.training
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_a_real_lack_of_memory_halves_the_batch_and_keeps_the_scores(caplog):
    model = tiny.model("llama", intermediate_size=1 << 16, initializer_range=0.02).cuda()
    total_bytes = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.empty_cache()
    allowed_bytes = torch.cuda.memory_reserved() + (400 << 20)
    torch.cuda.set_per_process_memory_fraction(allowed_bytes / total_bytes)
    try:
        tiny.assert_equals_plain(model, questions(), "tree", budget=1024)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Out of memory; going on with --batch-tokens 512" in caplog.text
