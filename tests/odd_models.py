"""Own modules whose parts behave differently at real lengths, in real batches or from call to call.

Ids are UTF-8 bytes, and 256 starts a text.
"""

import math

import torch
from own_models import join_heads, split_heads
from torch import nn
from torch.nn import functional

VOCABULARY = 257
WIDTH = 32


class Bytes:
    bos_token_id = 256

    def encode(self, text):
        return list(text.encode())

    def decode(self, ids):
        return bytes(token for token in ids if token < 256).decode(errors="replace")


class Attention(nn.Module):
    """Its rotary base grows with the input's length past `stretch_after`, if that is given."""

    def __init__(self, stretch_after=None):
        super().__init__()
        self.stretch_after = stretch_after
        self.projections = nn.Linear(WIDTH, 3 * WIDTH)
        nn.init.normal_(self.projections.weight, std=0.3)

    def rotated(self, states):
        length, size = states.shape[-2:]
        base = 100.0 * max(1, length / (self.stretch_after or length)) ** 2
        angles = torch.outer(torch.arange(length), base ** -torch.linspace(0, 1, size // 2))
        cos, sin = angles.cos().to(states.dtype), angles.sin().to(states.dtype)
        first, second = states.chunk(2, dim=-1)
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)

    def forward(self, states):
        query, key, value = (split_heads(part, 2) for part in self.projections(states).chunk(3, -1))
        mixed = functional.scaled_dot_product_attention(
            self.rotated(query), self.rotated(key), value, is_causal=True
        )
        return join_heads(mixed)


class Experts(nn.Module):
    """Top 2 of 8. With a `factor`, each expert takes only so many of the whole batch's tokens."""

    def __init__(self, factor=None, least_capacity=0):
        super().__init__()
        self.factor = factor
        self.least_capacity = least_capacity
        self.router = nn.Linear(WIDTH, 8)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(8))

    def forward(self, states):
        flat = states.flatten(0, 1)
        weights, chosen = self.router(flat).softmax(-1).topk(2)
        capacity = None
        if self.factor:
            capacity = max(self.least_capacity, math.ceil(self.factor * len(flat) * 2 / 8))
        outputs = torch.zeros_like(flat)
        for number, layer in enumerate(self.layers):
            tokens, ranks = (indices[:capacity] for indices in torch.where(chosen == number))
            weighted = layer(flat[tokens]) * weights[tokens, ranks, None]
            outputs.index_add_(0, tokens, 4 * weighted.to(outputs.dtype))
        return outputs.view_as(states)


class BlockLeak(nn.Module):
    """Adds the mean of each whole block of `size` tokens to all of them, which reads ahead."""

    def __init__(self, size, strength=4.0):
        super().__init__()
        self.size = size
        self.strength = strength

    def forward(self, states):
        rows, length, _ = states.shape
        whole = length // self.size * self.size
        means = states[:, :whole].reshape(rows, whole // self.size, self.size, WIDTH).mean(2)
        spread = functional.pad(means.repeat_interleave(self.size, 1), (0, 0, 0, length - whole))
        return self.strength * spread


class AlwaysDropout(nn.Module):
    def forward(self, states):
        return functional.dropout(states, 0.1)


class KeepsKeys(nn.Module):
    """Outside training, it goes on from the states of its last call, as if it were generating."""

    past = None

    def forward(self, states):
        seen = states
        if not self.training:
            if self.past is not None and len(self.past) == len(states):
                seen = torch.cat([self.past, states], dim=1)
            self.past = seen
        mask = torch.ones(states.shape[1], seen.shape[1]).tril(seen.shape[1] - states.shape[1])
        return functional.scaled_dot_product_attention(states / 8, seen, seen, mask.bool())


class WholeBlocks(nn.Linear):
    """Takes only lengths that are a multiple of `size`, as block masks do."""

    def __init__(self, size=16):
        super().__init__(WIDTH, WIDTH)
        self.size = size

    def forward(self, states):
        assert states.shape[1] % self.size == 0
        return super().forward(states)


class RunningMean(nn.Module):
    """Updates its buffers in every pass, in each way that code does."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(WIDTH))
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("last", torch.zeros(WIDTH))

    def forward(self, states):
        outputs = states * 0.1 - self.mean - self.last + self.count
        self.mean.lerp_(states.detach().float().mean((0, 1)), 0.1)
        self.count.data.add_(0.01)
        self.last = states.detach()[0, -1]
        return outputs


class GrowingTable(nn.Module):
    """Keeps its table in a buffer, and that table's length in an ordinary attribute."""

    def __init__(self):
        super().__init__()
        self.length = 4
        self.register_buffer("table", torch.arange(4.0).sin(), persistent=False)

    def forward(self, states):
        length = states.shape[1]
        if length > self.length:
            self.length = length
            self.register_buffer("table", torch.arange(float(length)).sin(), persistent=False)
        return self.table[:length, None].to(states.dtype).expand_as(states)


class Float8Linear(nn.Linear):
    """Scales its whole input to the range of fp8, and rounds it to that."""

    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, states):
        flat = states.reshape(-1, WIDTH)
        scale = 448 / flat.float().abs().max()
        rounded = (flat * scale).clamp(-448, 448).to(torch.float8_e4m3fn).to(flat.dtype) / scale
        return super().forward(rounded).view_as(states)


def fake_quantize():
    return torch.ao.quantization.FakeQuantize(quant_min=0, quant_max=15)


class Model(nn.Module):
    """Attention, and then the given parts, each of which adds to the residual stream."""

    block_size = 512

    def __init__(self, *make_parts, seed=0, stretch_after=None):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.parts = nn.ModuleList([Attention(stretch_after), *(make() for make in make_parts)])
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, ids):
        states = self.embed(ids)
        for part in self.parts:
            states = states + part(functional.layer_norm(states, (WIDTH,)))
        return self.head(states)
