"""Turns runs into a dataset of chats with a weight on each assistant message."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from redraft_core.console import progress
from redraft_core.dataset import CARD, SPLITS, Card, read_card
from redraft_core.errors import UsageError
from redraft_core.files import (
    checksum,
    claim,
    mark_private,
    refuse_changes,
    write_json,
    write_whole,
)
from redraft_core.prompts import Prompts
from redraft_core.protocols import JUDGE_ERROR
from redraft_core.record import Trajectory, replay
from redraft_core.run import Case, Manifest, Result, cases, read_manifest
from redraft_synth.dataset.weights import SUPERVISED, judge_rounds, judge_turn
from redraft_synth.settings import DatasetSettings

_TEXTS = Prompts(Path(__file__).with_name("card.yaml"))
_STARTED = ".dataset"


def make_dataset(runs: Sequence[Path], settings: DatasetSettings, folder: Path) -> Card:
    manifests = {run.resolve(): read_manifest(run) for run in runs}
    found = [
        (manifest, case, case.result(manifest.budget))
        for run, manifest in manifests.items()
        for case in cases(run, manifest)
    ]
    inputs = checksum([settings.model_dump(), [(c.task, c.seed, r) for _, c, r in found]])
    funnel = Counter(_fate(manifest, result, settings) for manifest, _, result in found)
    kept = [(m, case) for m, case, result in found if _fate(m, result, settings) == "kept"]
    if not kept:
        reasons = ", ".join(f"{count} {reason}" for reason, count in funnel.items())
        raise UsageError(f"No trajectory is fit to train on: {reasons}. See --min-score.")
    with claim(folder, _STARTED):
        if card := read_card(folder):
            refuse_changes(folder, [] if card.inputs == inputs else ["the runs or settings differ"])
            return card
        (folder / _STARTED).touch()
        if any(manifest.is_private for manifest, _ in kept):
            mark_private(folder)
        sources = {case.task.source for _, case in kept}
        held_out = _held_out(sources, settings.validation_share)
        rows, turns = _write_rows(kept, held_out, folder)
        card = Card(
            inputs=inputs,
            teachers=sorted({manifest.settings["model"] for manifest, _ in kept}),
            stand_in="; ".join(sorted({m.origin.stand_in or "" for m, _ in kept} - {""})) or None,
            settings=settings.model_dump(),
            trajectories=dict(funnel),
            rows=dict(rows),
            turns=dict(turns),
            training_sources=sorted(sources - held_out),
            validation_sources=sorted(held_out),
        )
        write_whole(folder / "README.md", _TEXTS("card", card=card, loss=SUPERVISED).encode())
        write_json(folder / CARD, card)
        return card


def _fate(manifest: Manifest, result: Result | None, settings: DatasetSettings) -> str:
    if manifest.settings["control"]:
        return "control"
    if result is None or result.status == "failed":
        return "failed" if result else "unfinished"
    if any(ended.grade and ended.grade.status == JUDGE_ERROR for ended in result.rounds):
        return JUDGE_ERROR
    if not any(ended.grade for ended in result.rounds):
        return "no_valid_candidate"
    return "kept" if result.score(result.budget) >= settings.min_score else "low_score"


def _held_out(sources: set[str], share: float) -> set[str]:
    """Whole sources, because variants of one source are near copies of each other."""
    count = min(len(sources) - 1, max(1, round(share * len(sources)))) if share else 0
    return set(sorted(sources, key=checksum)[:count])


def _write_rows(
    kept: Sequence[tuple[Manifest, Case]], held_out: set[str], folder: Path
) -> tuple[Counter[str], Counter[str]]:
    rows: Counter[str] = Counter()
    turns: Counter[str] = Counter()
    with ExitStack() as stack:
        files = {s: stack.enter_context((folder / f"{s}.jsonl").open("wb")) for s in SPLITS}
        advance = stack.enter_context(progress("trajectories", len(kept)))
        for manifest, case in kept:
            split = "validation" if case.task.source in held_out else "train"
            for row in _rows(replay(case.folder)[0]):
                row["origin"] = {
                    "task": case.task.id,
                    "source": case.task.source,
                    "seed": case.seed,
                    "teacher": manifest.settings["model"],
                    "stand_in": manifest.origin.stand_in or "",
                }
                files[split].write(msgspec.json.encode(row) + b"\n")
                rows[split] += 1
                turns.update(row["reasons"])
            advance()
    return rows, turns


def _rows(trajectory: Trajectory) -> Iterator[dict[str, Any]]:
    """A row for each context, ending at its last supervised turn."""
    round_reasons = judge_rounds(trajectory.rounds)
    for context in trajectory.contexts:
        messages, reasons = [], []
        for turn in context:
            message = turn.message.to_training()
            if turn.message.role == "assistant":
                reasons.append(judge_turn(turn, round_reasons, trajectory.ending))
                message["weight"] = int(reasons[-1] in SUPERVISED)
            messages.append(message)
        while messages and not messages[-1].get("weight"):
            if messages.pop()["role"] == "assistant":
                reasons.pop()
        if messages:
            tools = [tool.to_openai() for tool in trajectory.tools]
            yield {"messages": messages, "tools": tools, "reasons": reasons}
