"""Long inputs score as a plain pass does, and no tensor grows with the square of their length.

The engine's limits are lowered, so that a few hundred tokens are long.
"""

import own_models
import peft
import pytest
import tiny
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from zseval.backends.local.layers import attention, stretches, tile_sizes, tiles
from zseval.backends.local.logits import head
from zseval.backends.local.paths import fork, plain
from zseval.backends.local.paths.plain import plain_score
from zseval.backends.local.routes import Router
from zseval.backends.local.runner import Runner
from zseval.scoring.encode.windows import rolling_windows
from zseval.types import TokenRequest

LIMIT = 1024
BUDGET = 64
KEPT_MASKS = 10_000
GROUP = 50  # slots whose logits may exist at once


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(stretches, "LONG_CHAIN", 40)
    small = tile_sizes.CPU_TILING._replace(kept_masks=KEPT_MASKS, piece_size=BUDGET)
    monkeypatch.setattr(tile_sizes, "CPU_TILING", small)
    monkeypatch.setattr(stretches, "MAX_STACK_MASK", 1)
    monkeypatch.setattr(fork, "SHORTEST_PIECE", 1)
    monkeypatch.setattr(head, "SLOTS_PER_SLICE", GROUP)
    monkeypatch.setattr(head, "MAX_LOGITS", GROUP * tiny.VOCABULARY)


def tokens(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randint(1, 200, (count,), generator=generator).tolist())


def long_requests(length):
    """Windows that share their start, and options after a long context."""
    windows = rolling_windows(tokens(length + 60), 0, length)
    windows += rolling_windows(tokens(length - 7, seed=1), 0, length)
    context = tokens(length - 10, seed=2)
    return [*windows, *(TokenRequest(context, option) for option in [(5, 6), (5, 7, 8), (9,)])]


def llama(**settings):
    return tiny.model("llama", max_position_embeddings=LIMIT, **settings)


def with_adapted_head(model):
    config = peft.LoraConfig(init_lora_weights=False, r=2, target_modules=["lm_head"])
    return peft.get_peft_model(model, config).get_base_model().eval()


def sharpened_subclass():
    model = llama()

    class Sharpened(type(model)):
        def forward(self, **inputs):
            output = super().forward(**inputs)
            output.logits = output.logits.tanh() * 5
            return output

    model.__class__ = Sharpened
    return model


class BareHead(own_models.NanoGptLike):
    def forward(self, ids):
        return functional.linear(self.hidden_states(ids), self.tokens.weight).tanh() * 5


class ReshapedLogits(own_models.NanoGptLike):
    def forward(self, ids):
        return self.head(self.hidden_states(ids)).view(*ids.shape, -1)


def long_rope():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    model = tiny.model("phi3", original_max_position_embeddings=100, rope_parameters=rope)
    return with_adapted_head(model)


def only_by(path_name, monkeypatch):
    """Rule out the paths before this one."""
    real = Router._find_objection

    def find_objection(runner, path):
        return real(runner, path) if path.name in (path_name, "plain") else "it is ruled out"

    monkeypatch.setattr(Router, "_find_objection", find_objection)


MODELS = {
    "llama": ("tree", llama),
    "window-and-cap": ("tree", lambda: tiny.family("gemma2", "eager")),
    "sinks": ("tree", lambda: tiny.family("gpt_oss")),
    "narrow-values": ("tree", lambda: tiny.family("deepseek_v3")),
    "convolutions": ("tree", lambda: tiny.family("lfm2")),
    "adapted-head": ("tree", lambda: with_adapted_head(llama())),
    "long-rope": ("tree", long_rope),
    "hybrid": ("fork", lambda: tiny.family("qwen3_next")),
    "mamba2": ("fork", lambda: tiny.family("mamba2")),
    "llama4": ("fork", lambda: tiny.family("llama4_text", floor_scale=16, attn_scale=5.0)),
    "alibi": ("fork", lambda: with_adapted_head(tiny.model("bloom"))),
    "subclass": ("folded", sharpened_subclass),
    "bare-head": ("folded", lambda: BareHead().eval()),
    "reshaped": ("folded", lambda: ReshapedLogits().eval()),
    "padded": ("padded", sharpened_subclass),
    "plain": ("plain", llama),
}


@pytest.mark.parametrize("name", MODELS)
def test_long_inputs_equal_a_plain_pass(name, monkeypatch):
    path, make_model = MODELS[name]
    only_by(path, monkeypatch)
    tiny.assert_equals_plain(make_model(), long_requests(129), path, BUDGET)


def test_a_chain_after_a_past_and_tiles_between_chains(monkeypatch):
    chains = []
    real_attend = tiles.Chain.attend

    def attend(chain, *arguments):
        chains.append(chain.slots)
        return real_attend(chain, *arguments)

    monkeypatch.setattr(tiles.Chain, "attend", attend)
    shared = tokens(20)
    lengths = [70, 5, 50, 60]
    requests = [TokenRequest((*shared, n, *tokens(size)), (7,)) for n, size in enumerate(lengths)]
    tiny.assert_equals_plain(llama(), requests, "tree", budget=150)
    assert set(chains) == {range(91), range(97, 148), range(20, 81)}


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.size = max(self.size, tensor.numel())
        return result


@pytest.mark.parametrize(
    "name",
    [
        "llama",
        "window-and-cap",
        "narrow-values",
        "adapted-head",
        "alibi",
        "subclass",
        "padded",
        "plain",
    ],
)
def test_no_tensor_holds_every_pair_of_tokens_or_a_windows_logits(name, monkeypatch):
    path, make_model = MODELS[name]
    only_by(path, monkeypatch)
    room = LIMIT * tiny.VOCABULARY // 2 * plain._BYTES_PER_NUMBER
    monkeypatch.setattr(plain, "_ROOM_FOR_A_PASS", room)
    runner = Runner(make_model(), BUDGET)
    tiny.all_scores(runner, [TokenRequest((1,), (2,))])  # the probe need not be watched
    with LargestTensor() as largest:
        tiny.all_scores(runner, rolling_windows(tokens(LIMIT), 0, LIMIT))
    assert set(runner.work.paths) == {path}
    assert largest.size < LIMIT * min(LIMIT, runner._caller.vocabulary) / 2


@pytest.mark.parametrize("name", tiny.FAMILIES)
def test_every_familys_mlps_may_run_in_pieces(name, monkeypatch):
    monkeypatch.setattr(tile_sizes, "CPU_TILING", tile_sizes.CPU_TILING._replace(piece_size=7))
    model = tiny.family(name)
    requests = [TokenRequest(tokens(12), tokens(9, seed=1))]
    (score,) = tiny.all_scores(Runner(model), requests)
    assert score.logprob == tiny.close_to(plain_score(model, requests[0]).logprob)


@pytest.mark.parametrize("path", ["tree", "folded"])
@pytest.mark.usefixtures("no_plain_checks")
def test_no_mlp_holds_a_whole_long_input(path, monkeypatch):
    only_by(path, monkeypatch)
    width = 4096
    runner = Runner(llama(intermediate_size=width), BUDGET)
    tiny.all_scores(runner, [TokenRequest((1,), (2,))])  # the probe need not be watched
    with LargestTensor() as largest:
        tiny.all_scores(runner, rolling_windows(tokens(200), 0, 200))
    assert largest.size == BUDGET * width


def test_a_long_row_keeps_only_so_many_masks(monkeypatch):
    masks = []
    real_init = attention._Mask.__init__

    def init(mask, *arguments):
        real_init(mask, *arguments)
        masks.append(mask)

    monkeypatch.setattr(attention._Mask, "__init__", init)
    tiny.all_scores(Runner(tiny.family("gemma2")), rolling_windows(tokens(250), 0, 250))
    kept = [
        sum(stack.mask_size for stack in mask.attention._kept_stacks.values())
        for mask in masks[-2:]
    ]
    assert 0 < min(kept) <= max(kept) <= KEPT_MASKS
