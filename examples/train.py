"""Train a tiny transformer to add two numbers, and draw its learning curve.

    python examples/train.py --seed 0 --width 64 --out runs/sums

It needs no download and no GPU. In your own loop, the lines to copy are those with `evaluator`.
"""

import argparse
import random

import torch
from torch import nn
from torch.nn import functional

import zseval

START = 0  # the token before every text
LENGTH = 16  # the most tokens that the model takes
BATCH_SIZE = 64
QUESTION_COUNT = 300


class ByteTokenizer:
    def encode(self, text):
        return list(text.encode())


class Block(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, states):
        rows, positions, _ = states.shape
        projected = self.query_key_value(self.attention_norm(states))
        query, key, value = projected.view(rows, positions, 3, self.heads, -1).permute(
            2, 0, 3, 1, 4
        )
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        states = states + self.output(mixed.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class Transformer(nn.Module):
    """Any module will do that turns token ids into logits."""

    def __init__(self, width):
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.positions = nn.Embedding(LENGTH, width)
        self.blocks = nn.Sequential(Block(width), Block(width), nn.LayerNorm(width))
        self.head = nn.Linear(width, 256)

    def forward(self, ids):
        states = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        return self.head(self.blocks(states))


def make_data():
    """Give texts to train on, such as "17+25= 42", and questions about other sums."""
    generator = random.Random(0)  # every training gets the same questions, whatever its seed
    pairs = [(first, second) for first in range(10, 50) for second in range(10, 50)]
    generator.shuffle(pairs)
    questions = []
    for first, second in pairs[:QUESTION_COUNT]:
        # The right answer is any one of four neighbouring numbers.
        lowest = first + second - generator.randrange(4)
        options = [str(lowest + offset) for offset in range(4)]
        answer = str(first + second)
        questions.append({"question": f"{first}+{second}=", "options": options, "answer": answer})
    texts = [f"{first}+{second}= {first + second}" for first, second in pairs[QUESTION_COUNT:]]
    return texts, questions


def loss_on(model, rows):
    logits = model(rows[:, :-1])
    return functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


def train(seed, width, learning_rate, steps, every, out):
    texts, questions = make_data()
    tokenizer = ByteTokenizer()
    rows = torch.tensor([[START, *tokenizer.encode(text)] for text in texts])
    evaluator = zseval.Evaluator(
        benchmarks={"sums": questions},
        kind="completion",
        answers="text",
        formats="cloze",
        rules="sum",
        tokenizer=tokenizer,
        bos_token_id=START,
        max_length=LENGTH,
        out=out,
        progress=False,
    )

    torch.manual_seed(seed)
    model = Transformer(width)
    optimizer = torch.optim.AdamW(model.parameters(), lr=learning_rate)
    for step in range(steps + 1):
        if step > 0:
            batch = rows[torch.randint(len(rows), (BATCH_SIZE,))]
            loss_on(model, batch).backward()
            optimizer.step()
            optimizer.zero_grad()
        if step % every == 0 or step == steps:
            with torch.no_grad():
                loss = loss_on(model, rows)
            run = evaluator(model, step=step, losses={"training": loss})
            print(f"Step {step}: {run.metrics()['sums/cloze/sum/accuracy']:.1f}% are right.")
    evaluator.wait_for_page()
    print(f"The curve is in {out}/report.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=64, help="a multiple of 4")
    parser.add_argument("--learning-rate", type=float, default=0.003)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--every", type=int, default=100, help="steps between evaluations")
    parser.add_argument("--out", default="runs/tiny", help="a folder for this training alone")
    train(**vars(parser.parse_args()))
