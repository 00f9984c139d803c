"""What each of two ranks does under torchrun. Starting is slow, so one launch has every case.

Each rank writes what it saw to a file, and test_ranks.py judges it.
"""

import json
import time
from datetime import timedelta
from pathlib import Path

import own_models
import tiny
import torch
from torch import distributed, nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import zseval
from zseval.integrations import ZsevalCallback

TIMEOUT_SECONDS = 120
OPTIONS = {
    "benchmarks": ["sample:copa", "sample:piqa"],
    "formats": "cloze",
    "limit": 12,
    "tokenizer": tiny.tokenizer(),
    "batch_tokens": 128,
    "progress": False,
}
MODELS = {
    "nanogpt": lambda: own_models.built(own_models.NanoGptLike),
    "nanochat": lambda: own_models.built(own_models.NanochatLike),
    "llama": lambda: tiny.model("llama"),
    "t5": lambda: tiny.model("t5"),
}


def blocks_of(model):
    return model.blocks if hasattr(model, "blocks") else model.model.layers


def sharded(model, **options):
    for block in blocks_of(model):
        fully_shard(block, **options)
    return fully_shard(model, **options)


WRAPPERS = {"ddp": nn.parallel.DistributedDataParallel, "fsdp": sharded}


def error_of(function, *arguments, **keywords):
    started = time.monotonic()
    try:
        function(*arguments, **keywords)
    except Exception as error:
        return {"message": str(error), "timed_out": time.monotonic() - started > TIMEOUT_SECONDS}
    return {"message": "no error"}


def scores(evaluator, model, expected_run):
    run = evaluator(model)
    return {"got": tiny.logprobs(run), "expected": tiny.logprobs(expected_run), "info": run.info}


def planted(wrap, evaluator, error):
    """Rank 1 fails once, in the middle of a real batch. Then both ranks score again."""
    model = MODELS["nanogpt"]()
    errors = [error] if distributed.get_rank() == 1 else []

    def fail_on_a_long_input(module, arguments):
        if errors and arguments[0].shape[1] > 12:
            raise errors.pop()

    model.blocks[0].output.register_forward_pre_hook(fail_on_a_long_input)
    wrapped = wrap(model)
    return error_of(evaluator, wrapped) | {"afterwards": tiny.logprobs(evaluator(wrapped))}


def wrong_on_one_rank(wrap, evaluator, expected_run):
    """On rank 1 alone, a layer goes wrong when it is folded on longer inputs than the probe's."""
    model = MODELS["nanogpt"]()
    block = model.blocks[0]

    def wrong_when_folded(_, arguments, output):
        is_folded = any("forward" in vars(module) for module in (block.output, block.mlp))
        is_wrong = distributed.get_rank() == 1 and is_folded and output.shape[1] > 12
        return output.roll(1, dims=-1) if is_wrong else output

    block.attention_norm.register_forward_hook(wrong_when_folded)
    return scores(evaluator, wrap(model), expected_run)


def trained_weights(wrap, evaluator):
    """Train with dropout, and evaluate at the worst moment: between backward and the step."""
    model = wrap(MODELS["nanogpt"]().train())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(distributed.get_rank())
    for _ in range(2):
        ids = torch.randint(tiny.VOCABULARY, (2, 8))
        model(ids, ids)[1].backward()
        if evaluator:
            evaluator(model, items={"sample:copa": [0]})
        optimizer.step()
        optimizer.zero_grad()
    weights = [getattr(weight, "to_local", weight.detach)() for weight in model.parameters()]
    return torch.cat([weight.flatten() for weight in weights])


def with_a_trainer():
    trainer = tiny.trainer(max_steps=2, save_strategy="no")
    options = {"benchmarks": "sample:copa", "limit": 4, "formats": "cloze"}
    trainer.add_callback(ZsevalCallback(trainer, **options, distributed=True))
    trainer.train()
    alone = zseval.evaluate(trainer.model, tokenizer=tiny.tokenizer(), **options, progress=False)
    key = "sample:copa/cloze/sum/bits_per_byte"
    return {"got": trainer.evaluate()[f"eval_{key}"], "expected": alone.metrics()[key]}


def texts_encoded(is_shared):
    texts = []

    class Bytes:
        def encode(self, text):
            texts.append(text)
            return list(text.encode())

    questions = [{"question": f"{n}?", "choices": ["yes", "no"], "answer": "A"} for n in range(640)]
    options = {"benchmarks": questions, "formats": "cloze", "rules": "sum", "progress": False}
    zseval.evaluate(MODELS["nanogpt"](), **options, tokenizer=Bytes(), distributed=is_shared)
    return len(texts)


def cases(rank):
    seen = {}
    alone, shared = zseval.Evaluator(**OPTIONS), zseval.Evaluator(**OPTIONS, distributed=True)
    expected = {name: alone(make()) for name, make in MODELS.items()}
    for way, wrap in WRAPPERS.items():
        for name, make in MODELS.items():
            if (way, name) != ("fsdp", "t5"):
                seen[f"{way} {name}"] = scores(shared, wrap(make()), expected[name])
        seen[f"{way} planted"] = planted(wrap, shared, ValueError("planted"))
        seen[f"{way} out of memory"] = planted(wrap, shared, torch.OutOfMemoryError("planted"))
        seen[f"{way} wrong on one"] = wrong_on_one_rank(wrap, shared, expected["nanogpt"])
        is_same = torch.equal(trained_weights(wrap, shared), trained_weights(wrap, None))
        seen[f"{way} trains the same"] = is_same

    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
    mixed = sharded(MODELS["llama"](), mp_policy=policy)
    seen["fsdp bfloat16"] = scores(shared, mixed, expected["llama"])

    # Options of one token have the same input, so one rank gets no share.
    question = {"question": "Is ice cold?", "choices": ["a", "b"], "answer": "A"}
    options = OPTIONS | {"benchmarks": [question], "rules": "sum", "tokenizer": tiny.tokenizer()}
    few = zseval.Evaluator(**options, distributed=True)
    expected_of_few = zseval.evaluate(MODELS["nanochat"](), **options)
    seen["fsdp few"] = scores(few, sharded(MODELS["nanochat"]()), expected_of_few)

    for options in tiny.TARGET_AND_TEXT:
        options = options | {"tokenizer": tiny.tokenizer(), "progress": False}
        evaluator = zseval.Evaluator(**options, distributed=True)
        alone_run = zseval.evaluate(MODELS["nanochat"](), **options)
        seen[f"fsdp {options['kind']}"] = scores(
            evaluator, sharded(MODELS["nanochat"]()), alone_run
        )

    seen["kl"] = []
    for is_shared in (True, False):
        options = tiny.WITH_KL | {"tokenizer": tiny.tokenizer(), "distributed": is_shared}
        evaluator = zseval.Evaluator(**options)
        evaluator(MODELS["nanochat"]())
        run = evaluator(tiny.noised(MODELS["nanochat"](), 0.02))
        seen["kl"].append(run.metrics()["t/kl_divergence"])

    model = MODELS["nanochat"]()
    options = OPTIONS | {"distributed": True}
    zseval.evaluate(model, **options, out=f"curve-{rank}", step=5)
    seen["bad out"] = error_of(zseval.Evaluator, **options, out="curve-0/step-5")
    seen["other questions"] = error_of(zseval.evaluate, model, **options | {"limit": 2 + rank})
    seen["other weights"] = error_of(shared, own_models.built(own_models.NanochatLike, seed=rank))
    seen["texts encoded"] = [texts_encoded(is_shared) for is_shared in (True, False)]
    seen["trainer"] = with_a_trainer()
    return seen


if __name__ == "__main__":
    distributed.init_process_group("gloo", timeout=timedelta(seconds=TIMEOUT_SECONDS))
    this_rank = distributed.get_rank()
    Path(f"rank-{this_rank}.json").write_text(json.dumps(cases(this_rank)))
    distributed.destroy_process_group()
