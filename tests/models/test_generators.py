"""Evaluating leaves the caller's random numbers alone."""

import subprocess
import sys

import peft
import tiny
import torch
import transformers

import zseval

# It imports nothing but torch and NumPy first, as a training script of one's own would.
FIRST_CALL = """
import random, sys
import numpy, torch

def states():
    _, keys, position, *_ = numpy.random.get_state()
    return {
        "Python": random.getstate(),
        "NumPy": (keys.tolist(), position),
        "torch": torch.get_rng_state().tolist(),
    }

model = torch.nn.Embedding(600, 600)
before = states()
import zseval
run = zseval.evaluate(model, tokenizer=sys.argv[1], benchmarks="sample:copa", limit=2)
run.metrics()
run.save("run")
from zseval.integrations import ZsevalCallback
print([name for name, state in states().items() if state != before[name]])
"""


def test_the_first_call_of_a_process_moves_no_generator(model_folder):
    command = [sys.executable, "-c", FIRST_CALL, model_folder]
    moved = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert moved.strip() == "[]"


def test_loading_a_stored_adapter_moves_no_generator():
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny.save(tiny.model("llama"), "base"))
    peft.get_peft_model(base, peft.LoraConfig(r=2)).save_pretrained("adapter")
    before = torch.get_rng_state()
    zseval.evaluate("adapter", benchmarks="sample:copa", limit=2)
    assert torch.equal(torch.get_rng_state(), before)
