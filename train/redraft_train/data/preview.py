"""Shows one row as the trainer sees it."""

from itertools import groupby, islice
from pathlib import Path

from redraft_core.base.console import notify, notify_styled
from redraft_core.base.errors import UsageError
from redraft_core.store.dataset import read_rows
from redraft_train.data.checks import REASONS, why_left_out
from redraft_train.data.rendering import IGNORED, Renderer
from redraft_train.data.tokens import dataset_files


def show_row(dataset: Path, number: int, renderer: Renderer) -> None:
    rows = read_rows(dataset_files(dataset)["train"])
    if number < 1 or not (row := next(islice(rows, number - 1, None), None)):
        raise UsageError(f"{dataset} has no training row {number}. They count from 1.")
    if reason := why_left_out(row):
        notify(f"{row.place} is left out as `{reason}`: {REASONS[reason]}. Try another --row.")
        return
    notify(f"{row.place}. Tokens with loss are green, between ⟦ and ⟧.")
    for count, example in enumerate(renderer.examples(row), 1):
        supervised = sum(label != IGNORED for label in example.labels)
        notify(f"\nSequence {count}: {len(example.labels)} tokens, {supervised} with loss", "bold")
        pairs = zip(example.input_ids, example.labels, strict=True)
        runs = groupby(pairs, lambda pair: pair[1] != IGNORED)
        texts = [(loss, renderer.tokenizer.decode([id for id, _ in run])) for loss, run in runs]
        notify_styled((f"⟦{text}⟧", "green") if loss else (text, "dim") for loss, text in texts)
    counts = renderer.counts
    notify(
        f"\nTurns trained: {counts['turns']}, of which {counts['shortened_turns']} see less "
        f"history than when served. Turns too long for max_length: {counts['refused_turns']}."
    )
