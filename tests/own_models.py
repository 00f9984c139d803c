"""Models as people write them for their own training loops: plain modules, with no transformers."""

import torch
from torch import nn
from torch.nn import functional


def split_heads(states, heads):
    rows, positions, _ = states.shape
    return states.view(rows, positions, heads, -1).transpose(1, 2)


def join_heads(states):
    return states.transpose(1, 2).flatten(2)


class ClassicBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, states):
        projected = self.query_key_value(self.attention_norm(states)).chunk(3, dim=-1)
        query, key, value = (split_heads(part, self.heads) for part in projected)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        states = states + self.output(join_heads(mixed))
        return states + self.mlp(self.mlp_norm(states))


class NanoGptLike(nn.Module):
    """Learned positions and a tied head. Without targets it gives only the last logits."""

    def __init__(self, vocabulary=600, width=32, layers=2, heads=4, positions=256):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(positions, width)
        self.blocks = nn.Sequential(*(ClassicBlock(width, heads) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.tokens.weight = self.head.weight
        nn.init.normal_(self.positions.weight, std=width**-0.5)

    def hidden_states(self, ids):
        states = self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        return self.norm(self.blocks(states))

    def forward(self, ids, targets=None):
        states = self.hidden_states(ids)
        if targets is None:
            return self.head(states[:, -1:]), None
        logits = self.head(states)
        return logits, functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class CastingLinear(nn.Linear):
    """Keeps its weights in float32, and computes in the dtype of its input."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, bias=False)

    def forward(self, states):
        return functional.linear(states, self.weight.to(states.dtype))


def rms_norm(states):
    return functional.rms_norm(states, (states.size(-1),))


def rotated(states):
    positions, size = states.shape[-2:]
    frequencies = 10_000 ** -torch.linspace(0, 1, size // 2, device=states.device)
    angles = torch.outer(torch.arange(positions, device=states.device), frequencies)
    cos, sin = angles.cos().to(states.dtype), angles.sin().to(states.dtype)
    first, second = states.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class SquaredReluMlp(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up = CastingLinear(width, 4 * width)
        self.down = CastingLinear(4 * width, width)

    def forward(self, states):
        return self.down(self.up(states).relu().square())


class ModernBlock(nn.Module):
    def __init__(self, vocabulary, width, heads, window):
        """A block with a window also has value embeddings."""
        super().__init__()
        self.heads = heads
        self.window = window
        self.query, self.key, self.value, self.output = (
            CastingLinear(width, width) for _ in range(4)
        )
        self.mlp = SquaredReluMlp(width)
        if window:
            self.value_embeddings = nn.Embedding(vocabulary, width)
            self.value_gate = CastingLinear(8, 1)

    def forward(self, states, ids):
        normed = rms_norm(states)
        value = self.value(normed)
        visible = None
        if self.window:
            value = value + self.value_gate(normed[..., :8]).sigmoid() * self.value_embeddings(ids)
            positions = torch.arange(ids.shape[1], device=ids.device)
            distance = positions[:, None] - positions
            visible = (distance >= 0) & (distance < self.window)
        mixed = functional.scaled_dot_product_attention(
            rms_norm(rotated(split_heads(self.query(normed), self.heads))),
            rms_norm(rotated(split_heads(self.key(normed), self.heads))),
            split_heads(value, self.heads),
            attn_mask=visible,
            is_causal=visible is None,
        )
        states = states + self.output(join_heads(mixed))
        return states + self.mlp(rms_norm(states))


class NanochatLike(nn.Module):
    """Rotary positions, windows, value embeddings, and capped logits from a padded head."""

    CAP = 15

    def __init__(self, vocabulary=600, width=32, layers=2, heads=4, window=6):
        super().__init__()
        self.vocabulary = vocabulary
        self.tokens = nn.Embedding(vocabulary, width)
        self.blend_gate = CastingLinear(8, 1)
        self.blocks = nn.ModuleList(
            ModernBlock(vocabulary, width, heads, window if layer % 2 == 0 else None)
            for layer in range(layers)
        )
        self.head = CastingLinear(width, vocabulary + -vocabulary % 64)

    def forward(self, ids, targets=None):
        assert ids.shape[1] > 1
        states = rms_norm(self.tokens(ids))
        # Each token takes in some of the one before it. This gate sees one position fewer.
        gate = self.blend_gate(states[:, 1:, :8]).sigmoid()
        states = torch.cat([states[:, :1], states[:, 1:] + gate * states[:, :-1]], dim=1)
        for block in self.blocks:
            states = block(states, ids)
        logits = self.head(rms_norm(states))[..., : self.vocabulary].float()
        logits = self.CAP * torch.tanh(logits / self.CAP)
        if targets is None:
            return logits
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


class ShiftingMlp(SquaredReluMlp):
    """Each token takes in some of the one before it, so this cannot be folded whole."""

    def __init__(self, width):
        super().__init__(width)
        self.blend = nn.Parameter(torch.rand(width))

    def forward(self, states):
        previous = functional.pad(states, (0, 0, 1, -1))
        return super().forward(states + self.blend * (previous - states))


class TokenShifting(NanochatLike):
    def __init__(self, width=32, **sizes):
        super().__init__(width=width, **sizes)
        for block in self.blocks:
            block.mlp = ShiftingMlp(width)


def built(model_class, seed=0, **sizes):
    torch.manual_seed(seed)
    return model_class(**sizes).eval()
