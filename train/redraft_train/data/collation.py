"""Sequences to a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollatorWithFlattening

from redraft_train.data.rendering import IGNORED

Batch = dict[str, Any]
FILLER = {"input_ids": [0, 0], "labels": [IGNORED, IGNORED]}
"""For a rank with nothing left in a step, which must still join every layer's collectives."""


def padded(sequences: Sequence[Mapping[str, Any]], multiple: int = 1) -> Batch:
    """With no attention mask, whose size is the square of the length.

    In a causal model, padding on the right reaches no real token.
    """
    batch = {}
    for key, padding in ("input_ids", 0), ("labels", IGNORED):
        rows = [torch.as_tensor(sequence[key], dtype=torch.long) for sequence in sequences]
        table = pad_sequence(rows, batch_first=True, padding_value=padding)
        batch[key] = torch.nn.functional.pad(table, (0, -table.shape[1] % multiple), value=padding)
    return batch


def packed(sequences: Sequence[Mapping[str, Any]]) -> Batch:
    """One row, with the boundaries in each form that some kernel reads."""
    flatten = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    return dict(flatten([{key: list(map(int, s[key])) for key in FILLER} for s in sequences]))
