"""A folded tensor gives what the whole one gives, and is spread only where it must be."""

import pytest
import tiny
import torch
from own_models import NanoGptLike, built, join_heads, split_heads
from torch import nn
from torch.nn import functional

from zseval.backends.local.folds.grid import Grid
from zseval.backends.local.folds.layout import FoldedBatch
from zseval.backends.local.folds.tensor import Folded
from zseval.scoring.prefixes import sorted_sequences
from zseval.types import TokenRequest

# Four rows of four positions and four heads of four, so that no size tells the dimensions apart.
SIZE = 4
ROWS = [(1, 2, 3, 4), (1, 2, 3, 5), (1, 2, 6, 7), (8, 9, 3, 4)]
GENERATOR = torch.Generator().manual_seed(0)
TABLE, MATRIX = torch.randn(SIZE, 16, generator=GENERATOR), torch.randn(16, 16, generator=GENERATOR)
CAUSAL = torch.ones(SIZE, SIZE, dtype=torch.bool).tril()
WINDOW = CAUSAL.triu(-1)
DECAY = torch.where(CAUSAL, torch.arange(SIZE)[None] - torch.arange(SIZE)[:, None], -torch.inf)


def attend(states, key_heads=SIZE, **options):
    heads = split_heads(states, SIZE)
    keys = heads[:, :key_heads]
    return functional.scaled_dot_product_attention(heads, keys.tanh(), keys, **options)


def shifted_in_place(states):
    states = states.clone()
    view = states[..., :3]
    states[:, 1:] += states[:, :-1].clone()
    return states * view.sum(-1, keepdim=True)


def added_to_an_ordinary_tensor(states):
    total = torch.ones(states.shape)
    alias = total[:]
    total += states
    return alias


STAY_FOLDED = {
    "a table of positions": lambda x: x * TABLE + TABLE[None] - TABLE[0],
    "whole rows": lambda x: x.cumsum(1) - x,
    "products": lambda x: functional.linear(x, MATRIX) @ MATRIX,
    "norms": lambda x: functional.layer_norm(x.unflatten(2, (4, 4)), (4, 4)),
    "casts": lambda x: x.double().type_as(TABLE).contiguous(),
    "rotary": lambda x: split_heads(x, SIZE) * TABLE[:, :4],
    "fused heads": lambda x: x.view(4, 4, 2, 2, -1).permute(2, 0, 3, 1, 4).unbind(0)[1],
    "an index": lambda x: x.view(4, 4, 2, 8).permute(2, 0, 1, 3)[1, ..., None, ::2],
    "pairs": lambda x: torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2),
    "stacked first": lambda x: torch.stack([x, 2 * x]).mean(0),
    "joined": lambda x: torch.cat([*x.split([3, 13], dim=-1)[::-1], x.cumsum(1)], 2),
    "groups": lambda x: split_heads(x, 2).unsqueeze(2).expand(4, 2, 3, 4, 8).reshape(4, -1, 4, 8),
    "repeated": lambda x: split_heads(x, 2).repeat_interleave(2, dim=1).softmax(-1),
    "in place": shifted_in_place,
    "causal attention": lambda x: join_heads(attend(x, is_causal=True, scale=0.3)),
    "shared keys": lambda x: attend(x, 2, is_causal=True, enable_gqa=True),
    "a window": lambda x: attend(x, 2, attn_mask=WINDOW, enable_gqa=True),
    "a bias": lambda x: attend(x, attn_mask=DECAY.expand(4, 1, 4, 4)),
}
GET_WHOLE_ROWS = {
    "a shift": lambda x: functional.pad(x, (0, 0, 1, -1)),
    "some positions": lambda x: x[:, 1:],
    "some rows": lambda x: x[1],
    "chosen features": lambda x: x[..., torch.tensor([2, 0])],
    "a mean over positions": lambda x: x.mean(1),
    "a mean over all": lambda x: x.mean(),
    "a norm over positions": lambda x: functional.layer_norm(x, (4, 16)),
    "flattened": lambda x: x.flatten(0, 1) + x.view(-1, 16),
    "positions with features": lambda x: x.reshape(4, 8, 8),
    "joined along positions": lambda x: torch.cat([x, x], 1),
    "positions last": lambda x: x.transpose(1, 2),
    "pairs of positions": lambda x: x[:, :, None] - x[:, None],
    "attention by hand": lambda x: x @ x.transpose(1, 2),
    "attention to all": attend,
    "attention to a memory": lambda x: functional.scaled_dot_product_attention(
        split_heads(x, SIZE), *[MATRIX.view(4, 4, 4, 4)] * 2, attn_mask=MATRIX[:4, :4]
    ),
    "attention over heads": lambda x: functional.scaled_dot_product_attention(
        *[x.view(4, 4, 4, 4)] * 3, is_causal=True
    ),
    "a bias for each head": lambda x: attend(x, attn_mask=DECAY * torch.arange(1, 5).view(4, 1, 1)),
    "into an ordinary tensor": added_to_an_ordinary_tensor,
    "a cast of another": lambda x: TABLE.type_as(x),
}


@pytest.mark.parametrize("name", [*STAY_FOLDED, *GET_WHOLE_ROWS])
def test_an_operation_gives_what_it_gives_on_whole_rows(name):
    requests = [TokenRequest(row, (0,)) for row in ROWS]
    grid = Grid(FoldedBatch(sorted_sequences(requests, range(SIZE), None)), torch.device("cpu"))
    assert grid.input_ids.tolist() == list(map(list, ROWS))
    distinct = torch.randn(1, 11, 16, generator=torch.Generator().manual_seed(1))
    operation = (STAY_FOLDED | GET_WHOLE_ROWS)[name]

    expected = operation(grid.spread(distinct))
    found = operation(Folded.of(distinct, grid))
    assert isinstance(found, Folded) == (name in STAY_FOLDED)
    assert found.shape == expected.shape
    torch.testing.assert_close(torch.tensor(found.tolist()), expected)


class WritesThroughAView(nn.Linear):
    def forward(self, states):
        states = super().forward(states)
        states[:, 1:].mul_(3)
        return states


class WritesThroughAViewAtOneLength(nn.Linear):
    """At any other length, the padding makes an ordinary tensor."""

    def forward(self, states):
        length = states.shape[1]
        states = super().forward(states)
        if length % 11:
            states = functional.pad(states, (0, 0, 0, -length % 11))
        chunks = states.view(len(states), -1, 11, 32)
        chunks[:, :, 1:] += chunks[:, :, :-1].clone()
        return states[:, :length]


class FillsAnEmptyTensor(nn.Linear):
    def forward(self, states):
        states = super().forward(states)
        assert not isinstance(states, Folded), "a kernel would read past its end"
        return torch.empty_like(states).copy_(states)


class GoesAroundTorch(nn.Linear):
    def forward(self, states):
        states = super().forward(states)
        assert not isinstance(states, Folded)
        return torch.from_numpy(states.numpy().cumsum(1))


@pytest.mark.parametrize(
    "layer",
    [WritesThroughAView, WritesThroughAViewAtOneLength, FillsAnEmptyTensor, GoesAroundTorch],
)
def test_a_module_that_needs_ordinary_tensors_still_has_its_layers_folded(layer):
    model = built(NanoGptLike)
    model.blocks[0].mlp = layer(32, 32)
    requests = [TokenRequest((*range(20, 40), first), (7, 8)) for first in range(5)]
    runner = tiny.assert_equals_plain(model.eval(), requests, "folded-layers")
    assert runner.work.tokens == 20 + 5 * 2
    assert runner.history.faults == {}  # it was seen beforehand, and not left to a check
