"""Run rows of tokens through llama.cpp. Only the child process imports this.

llama.cpp lets one token belong to several sequences. Each branch of a row's tree is one, and a
shared token belongs to all the branches that go on from it, so it is computed once.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import llama_cpp
import numpy as np
import torch
from numpy.typing import NDArray

from zseval.backends.local.batches import Batch
from zseval.backends.local.checks.peak_memory import peak_bytes_of_process
from zseval.backends.local.cpu.process import tune_process
from zseval.backends.local.logits.log_softmax import Slices, score_logits
from zseval.backends.local.logits.sketching import ROWS_AT_ONCE
from zseval.backends.local.rows import Integers, Row
from zseval.models.gguf.library import load
from zseval.models.gguf.process import LlamaCppError
from zseval.scoring.prefixes import common_prefix
from zseval.types import Score

_MOST_BRANCHES = 64
_MOST_RECURRENT_BRANCHES = 16  # each has a state of its own, which can take many megabytes
_ALL_LAYERS = -1
_TO_THE_END = -1


def _pointer(array: NDArray[Any], element: Any) -> Any:
    return array.ctypes.data_as(ctypes.POINTER(element))


class _Branches:
    """Which of a row's branches pass through each slot. They always have consecutive numbers."""

    def __init__(self, row: Row) -> None:
        self.last_slots = np.array([chain[-1] for chain in row.tree().chains()])
        self.first = np.searchsorted(self.last_slots, np.arange(len(row.tokens)))
        self.counts = np.searchsorted(self.last_slots, row.ends()) - self.first

    def __len__(self) -> int:
        return len(self.last_slots)

    def slots_of(self, branch: int) -> Integers:
        return np.flatnonzero((self.first <= branch) & (branch < self.first + self.counts))


class Engine:
    def __init__(self, path: str, device: str, threads: int | None) -> None:
        tune_process()
        parameters = llama_cpp.llama_model_default_params()
        parameters.n_gpu_layers = 0 if device == "cpu" else _ALL_LAYERS
        if device.startswith("cuda:"):
            parameters.split_mode = llama_cpp.LLAMA_SPLIT_MODE_NONE
            parameters.main_gpu = int(device.removeprefix("cuda:"))
        self._model = load(path, parameters)
        self._is_on_the_cpu = device == "cpu"
        if threads:
            torch.set_num_threads(threads)

        vocabulary = llama_cpp.llama_model_get_vocab(self._model)
        self._vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(vocabulary)
        is_recurrent = llama_cpp.llama_model_is_recurrent(self._model)
        self._has_a_state = is_recurrent or llama_cpp.llama_model_is_hybrid(self._model)
        self._most_branches = _MOST_RECURRENT_BRANCHES if self._has_a_state else _MOST_BRANCHES
        self._context: Any = None
        self._sizes = (0, 0)
        # The last row's last branch, from which the next row may go on.
        self._held_branch = 0
        self._held_tokens: list[int] = []

    def limits(self) -> tuple[int, int]:
        """Give the size of the vocabulary, and the most branches that a row may have."""
        return self._vocabulary_size, self._most_branches

    def peak_bytes(self) -> int | None:
        return peak_bytes_of_process()

    def make_room(self, context_size: int, batch_size: int) -> None:
        """Prepare for rows of `context_size` slots, of which one pass takes `batch_size`."""
        if (context_size, batch_size) == self._sizes:
            return
        if self._context:
            llama_cpp.llama_free(self._context)
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx = context_size
        parameters.n_seq_max = self._most_branches + 1  # the last holds what is carried over
        parameters.n_batch = parameters.n_ubatch = max(batch_size, parameters.n_seq_max)
        parameters.n_threads = parameters.n_threads_batch = torch.get_num_threads()
        parameters.kv_unified = True
        parameters.swa_full = True  # or a sliding window would forget a shared start
        parameters.op_offload = not self._is_on_the_cpu
        self._context = llama_cpp.llama_init_from_model(self._model, parameters)
        if not self._context:
            raise LlamaCppError
        self._sizes = (context_size, batch_size)
        self._held_tokens = []

    def score(self, row: Row) -> tuple[list[Score], int]:
        """Give the scores of a row's sequences, and the number of tokens that were computed."""
        row.past = common_prefix(self._held_tokens, row.tokens[: row.past])
        branches = _Branches(row)
        self._carry_over(row.past, branches)
        batch = Batch([row])
        groups = self._logits(row, branches, needed=row.past + batch.needed)
        scores = score_logits([batch], groups, ROWS_AT_ONCE)()

        if not self._has_a_state:  # a recurrent state cannot be taken back to an earlier token
            self._held_branch = len(branches) - 1
            self._held_tokens = [row.tokens[slot] for slot in branches.slots_of(self._held_branch)]
        return scores, len(row)

    def _carry_over(self, past: int, branches: _Branches) -> None:
        """Hand each branch its part of the last row's first `past` tokens, and forget the rest."""
        memory = llama_cpp.llama_get_memory(self._context)
        if past == 0:
            llama_cpp.llama_memory_clear(memory, False)
            return
        spare = self._most_branches
        llama_cpp.llama_memory_seq_cp(memory, self._held_branch, spare, 0, past)
        llama_cpp.llama_memory_seq_keep(memory, spare)
        for branch in range(len(branches)):
            shared = int((branches.slots_of(branch) < past).sum())
            if shared > 0:
                llama_cpp.llama_memory_seq_cp(memory, spare, branch, 0, shared)
        llama_cpp.llama_memory_seq_rm(memory, spare, 0, _TO_THE_END)

    def _logits(self, row: Row, branches: _Branches, needed: Integers) -> Iterator[Slices]:
        """Run the row as far as each group of its needed slots, and yield that group's logits."""
        _, batch_size = self._sizes
        start = row.past
        for first in range(0, len(needed), ROWS_AT_ONCE):
            group = needed[first : first + ROWS_AT_ONCE]
            end = int(group[-1]) + 1
            parts = []
            for piece_start in range(start, end, batch_size):
                slots = np.arange(piece_start, min(piece_start + batch_size, end))
                parts.append(self._run(row, branches, slots, np.isin(slots, group)))
            yield [torch.cat(parts)] if len(parts) > 1 else parts
            start = end

    def _run(
        self, row: Row, branches: _Branches, slots: Integers, is_needed: NDArray[np.bool_]
    ) -> torch.Tensor:
        """Make one pass, and give a copy of the needed slots' logits."""
        tokens = np.array(row.tokens, np.int32)[slots]
        positions = np.array(row.depths, np.int32)[slots]
        counts = branches.counts[slots].astype(np.int32)
        # Each slot points at its first branch, in one list of all the branches' numbers.
        numbers = np.arange(len(branches), dtype=np.int32)
        addresses = (numbers.ctypes.data + numbers.itemsize * branches.first[slots]).astype(
            np.uintp
        )
        flags = is_needed.astype(np.int8)
        batch = llama_cpp.llama_batch(
            n_tokens=len(slots),
            token=_pointer(tokens, ctypes.c_int32),
            pos=_pointer(positions, ctypes.c_int32),
            n_seq_id=_pointer(counts, ctypes.c_int32),
            seq_id=_pointer(addresses, ctypes.POINTER(ctypes.c_int32)),
            logits=_pointer(flags, ctypes.c_int8),
        )
        if llama_cpp.llama_decode(self._context, batch) != 0:
            raise LlamaCppError
        shape = (int(is_needed.sum()), self._vocabulary_size)
        if shape[0] == 0:
            return torch.empty(shape)
        logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits(self._context), shape)
        return torch.from_numpy(logits).clone()
