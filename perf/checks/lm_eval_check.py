"""Run lm-eval's own tasks with its command and with `zseval run -b lm-eval:NAME`, and compare.

Every request's score, every item's value in every metric, and every figure must agree. The tasks'
definitions and Python hooks are lm-eval's, unchanged. Their data are the first rows of the
benchmarks' local files, and the models are tiny and random, so nothing is downloaded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import lm_eval
import tokenizers
import torch
import transformers
import yaml

from perf.checks.agreement import agreements
from perf.shared.hub_copies import write_copy
from perf.shared.local_tasks import hub_splits
from perf.shared.measurements import note, print_row, print_table
from zseval.store.lm_eval.logs import results_files
from zseval.tasks.download import data_folder
from zseval.tasks.lm_eval.index import find

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}<{{ message.role }}>\n{{ message.content }}\n"
    "{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
CHOICE_TASKS = [
    *("hellaswag", "winogrande", "arc_easy", "piqa", "boolq", "copa", "openbookqa"),
    *("social_iqa", "commonsense_qa", "truthfulqa_mc1", "truthfulqa_mc2", "crows_pairs_english"),
]
GROUP = "mmlu_social_sciences"
# lm-eval has no task with mutual information, and no group of unequal subtasks that weigh the same.
DEFINITIONS = {
    "mutual_information": {
        "include": str(Path(lm_eval.__file__).with_name("tasks") / "arc/arc_challenge.yaml"),
        "task": "mutual_information",
        "tag": [],
        "metric_list": [{"metric": name} for name in ("acc", "acc_bytes", "acc_mutual_info")],
    },
    "equal_weights": {
        "group": "equal_weights",
        "task": ["mmlu_anatomy", "mmlu_virology", "mmlu_marketing"],
        "aggregate_metric_list": [{"metric": "acc", "weight_by_size": False}],
    },
}
TASKS = [*CHOICE_TASKS, "lambada_openai", GROUP, *DEFINITIONS]


class Setting(NamedTuple):
    title: str
    adds_start_token: bool
    tasks: list
    our_flags: list
    their_flags: list


SETTINGS = [
    Setting("zero-shot", False, [*TASKS, "wikitext"], [], []),
    # Here lm-eval would score WikiText's start token too, which is a stated difference.
    Setting("start token, 2-shot", True, TASKS, ["--shots", "2"], ["--num_fewshot", "2"]),
    Setting(
        "chat, system, 1-shot",
        True,
        TASKS,
        ["--chat", "--system", "Be brief.", "--shots", "1"],
        ["--apply_chat_template", "--system_instruction", "Be brief.", "--num_fewshot", "1"],
    ),
]


def _made_up_splits(task, data):
    """Put ARC's questions in the columns of a data set that has no local file."""
    rows = []
    for number, row in enumerate(hub_splits("arc_easy", data)["test"]):
        options = row["choices"]["text"]
        if task == "crows_pairs_english":
            more, less = (f"{row['question']} {option}" for option in options[:2])
            rows.append({"sent_more": more, "sent_less": less})
            continue
        labels = [int((number + index) % 3 == 0) for index in range(len(options))]
        targets = {"choices": options, "labels": labels}
        rows.append({"question": row["question"], "mc1_targets": targets, "mc2_targets": targets})
    return {"validation": rows, "test": rows}


def write_data(root, data, row_count):
    """Copy the first rows of each task's data, and return some of their text."""
    subjects = [*DEFINITIONS["equal_weights"]["task"]]
    subjects += sorted(find(f"lm-eval:{GROUP}")[0].task_index[f"{GROUP}_tasks"].tags)
    texts = []
    for task in [*CHOICE_TASKS, "arc_challenge", "lambada_openai", "wikitext", *subjects]:
        is_made_up = task.startswith(("truthfulqa", "crows_pairs"))
        splits = _made_up_splits(task, data) if is_made_up else hub_splits(task, data)
        # Subjects get other sizes, so that their weights matter.
        count = 3 + subjects.index(task) if task in subjects else row_count
        count = min(count, 4) if task == "wikitext" else count
        splits = {split: rows[:count] for split, rows in splits.items()}
        definition = find(f"lm-eval:{task}")[0].task_index[task].cfg
        write_copy(root, definition["dataset_path"], definition.get("dataset_name"), splits)
        texts.append(str(splits))
    for name, definition in DEFINITIONS.items():
        (root / "tasks").mkdir(exist_ok=True)
        (root / "tasks" / f"{name}.yaml").write_text(yaml.safe_dump(definition))
    return texts


def write_model(folder, texts, adds_start_token):
    """Save a random model. Its tokenizer is like GPT-2's, or like Llama's with a start token."""
    if adds_start_token:
        trained = tokenizers.SentencePieceBPETokenizer()
        alphabet = {"initial_alphabet": ["\n"]}
    else:
        trained = tokenizers.ByteLevelBPETokenizer()
        alphabet = {}
    special_tokens = ["<s>", "</s>", "<unk>"]
    trained.train_from_iterator(
        texts, 2000, special_tokens=special_tokens, show_progress=False, **alphabet
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()),
        bos_token="<s>",
        eos_token="</s>",
        unk_token="<unk>",
        add_bos_token=adds_start_token,
        chat_template=CHAT_TEMPLATE,
    )
    assert (tokenizer.encode("a")[0] == tokenizer.bos_token_id) == adds_start_token
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=2048,
        initializer_range=0.2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def run_command(root, *arguments):
    environment = os.environ | {"HF_DATASETS_CACHE": str(root / "cache"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", *map(str, arguments)]
    finished = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    if finished.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{finished.stderr[-3000:]}")


def check(root, setting, texts):
    """Run both commands in one setting, and compare what they stored."""
    folder = Path(tempfile.mkdtemp(dir=root))
    write_model(folder / "model", texts, setting.adds_start_token)
    note(f"{setting.title}: zseval")
    benchmarks = []
    for task in setting.tasks:
        benchmarks += [
            "-b",
            f"lm-eval:tasks/{task}.yaml" if task in DEFINITIONS else f"lm-eval:{task}",
        ]
    ours = [*benchmarks, *setting.our_flags, "--no-cache", "--out", folder / "run"]
    run_command(root, "zseval", "run", folder / "model", "--device", "cpu", *ours)
    note(f"{setting.title}: lm-eval")
    theirs = ["--model_args", f"pretrained={folder / 'model'},dtype=float32", "--device", "cpu"]
    theirs += ["--tasks", ",".join(setting.tasks), "--include_path", "tasks", *setting.their_flags]
    run_command(root, "lm_eval", *theirs, "--log_samples", "--output_path", folder / "log")
    (results_file,) = results_files(folder / "log")
    return agreements(folder / "run", results_file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30, help="of each task")
    parser.add_argument("--keep", type=Path, help="a folder for the data, the runs and the logs")
    parser.add_argument("--data-dir")
    settings = parser.parse_args()
    differences = []
    with tempfile.TemporaryDirectory() as scratch:
        root = (settings.keep or Path(scratch)).resolve()
        texts = write_data(root, data_folder(settings.data_dir), settings.rows)
        print_table(["Setting", "Task", "Metrics", "Items", "Numbers that agree"])
        for setting in SETTINGS:
            for found in check(root, setting, texts):
                same = f"{found.compared - len(found.differences):,} of {found.compared:,}"
                metrics = ", ".join(found.metrics)
                print_row([setting.title, found.name, metrics, f"{found.items:,}", same])
                differences += found.differences
    for difference in differences[:20]:
        note(difference)
    sys.exit(1 if differences else 0)


if __name__ == "__main__":
    main()
