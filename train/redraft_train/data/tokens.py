"""A dataset as token files, which every rank maps into memory."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from redraft_core.base.console import notify, progress
from redraft_core.base.errors import UsageError
from redraft_core.base.files import FORMAT, read_json, write_json
from redraft_core.base.processes import in_forks
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.dataset import SPLITS, Row, read_rows
from redraft_train.base_models import load_tokenizer
from redraft_train.data.batches import group_sequences
from redraft_train.data.checks import check_counts, counts_of
from redraft_train.data.rendering import IGNORED, Renderer
from redraft_train.data.templating import check_template_kwargs
from redraft_train.settings import SftSettings

_ROWS_AT_ONCE = 2000
Tokens = np.ndarray[Any, np.dtype[np.int32]]
"""A token without loss is stored as its complement, which is negative."""


class _Index(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    lengths: list[int]
    supervised: list[int]
    turns: dict[str, int]


@dataclass(frozen=True)
class Split:
    tokens: Tokens
    starts: list[int]
    lengths: list[int]
    supervised: list[int]
    turns: dict[str, int]

    @classmethod
    def read(cls, path: Path) -> "Split":
        index = read_json(path.with_suffix(".json"), _Index)
        tokens = np.memmap(path, np.int32, "r") if index.lengths else np.zeros(0, np.int32)
        starts = np.cumsum([0, *index.lengths]).tolist()
        return cls(tokens, starts, index.lengths, index.supervised, index.turns)

    def __getitem__(self, number: int) -> dict[str, Tokens]:
        stored = np.array(self.tokens[self.starts[number] : self.starts[number + 1]])
        return {
            "input_ids": np.where(stored < 0, ~stored, stored),
            "labels": np.where(stored < 0, IGNORED, stored),
        }

    @property
    def counts(self) -> dict[str, int]:
        sizes = {"sequences": len(self.lengths), "tokens": sum(self.lengths)}
        return {**sizes, "supervised_tokens": sum(self.supervised), **self.turns}


def is_whole(folder: Path) -> bool:
    """It holds every token that its indexes list."""
    try:
        splits = [Split.read(folder / split) for split in SPLITS]
    except (UsageError, OSError, ValueError):
        return False
    return all(len(split.tokens) == split.starts[-1] for split in splits)


def dataset_files(dataset: Path) -> dict[str, Path]:
    files = {split: path for split in SPLITS if (path := dataset / f"{split}.jsonl").is_file()}
    if dataset.is_file():
        raise UsageError(f"--dataset takes a folder. Save {dataset} in one, as train.jsonl.")
    if "train" not in files:
        raise UsageError(
            f"{dataset} is not a dataset: it has no train.jsonl. `redraft synth dataset RUN` makes "
            "one."
        )
    return files


def make_renderer(settings: SftSettings, offline: bool = False) -> Renderer:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads do not survive a fork.
    tokenizer = load_tokenizer(settings.base_model, offline)
    check_template_kwargs(tokenizer, settings.template_kwargs)
    return Renderer(
        tokenizer, settings.max_length, settings.template_kwargs, settings.drop_reasoning
    )


def tokenise(dataset: Path, settings: SftSettings, folder: Path) -> None:
    """Write a file for each split, named as the split."""
    files, renderer = dataset_files(dataset), make_renderer(settings)
    for split in SPLITS:
        rows = read_rows(files[split]) if split in files else iter(())
        with progress(f"{split} rows tokenised", None) as advance:
            write_split(folder / split, _render_all(renderer, rows, advance))
    check_counts({split: Split.read(folder / split).counts for split in SPLITS}, settings)
    if "validation" not in files and (others := {*dataset.glob("*.jsonl")} - {files["train"]}):
        notify(f"Warning: {min(others)} is not read. Name it validation.jsonl to validate on it.")


def write_split(path: Path, rows: Iterator[tuple[list[Tokens], Counter[str]]]) -> None:
    """`rows` gives each row's sequences, and its counts of turns."""
    lengths, supervised = [], []
    turns = Counter(turns=0, shortened_turns=0, refused_turns=0)
    with path.open("wb") as file:
        for sequences, counts in rows:
            turns.update(counts)
            for tokens in sequences:
                file.write(tokens.tobytes())
                lengths.append(len(tokens))
                supervised.append(int((tokens[1:] >= 0).sum()))
    index = _Index(lengths=lengths, supervised=supervised, turns=dict(turns))
    write_json(path.with_suffix(".json"), index)


def sequence_lengths(dataset: Path, settings: SftSettings) -> dict[str, list[int]]:
    """By split."""
    with Scratch() as folder:
        tokenise(dataset, settings, folder)
        return {split: trained_lengths(Split.read(folder / split), settings) for split in SPLITS}


def trained_lengths(split: Split, settings: SftSettings) -> list[int]:
    """Of the sequences as they are trained, so after any packing."""
    groups = group_sequences(split.lengths, settings)
    return [sum(split.lengths[n] for n in group) for group in groups]


def _render_all(
    renderer: Renderer, rows: Iterator[Row], advance: Callable[[], None]
) -> Iterator[tuple[list[Tokens], Counter[str]]]:
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        for rendered in in_forks(partial(_render, renderer, some), len(some)):
            advance()
            yield rendered


def _render(renderer: Renderer, rows: list[Row], number: int) -> tuple[list[Tokens], Counter[str]]:
    renderer.counts = counts_of(rows[number])
    sequences = []
    for example in renderer.examples(rows[number]):
        ids = np.array(example.input_ids, np.int32)
        sequences.append(np.where(np.array(example.labels) == IGNORED, ~ids, ids))
    return sequences, renderer.counts
