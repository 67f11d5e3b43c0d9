"""Supervised fine-tuning: checks the inputs, tokenises them, and trains or resumes."""

import shutil
from pathlib import Path
from typing import Any

from msgspec import Struct

from redraft_core.checkpoint import INFO, CheckpointInfo, read_info, require_train_extra
from redraft_core.console import say
from redraft_core.dataset import SPLITS, Row, read_card, read_rows
from redraft_core.errors import UsageError
from redraft_core.files import (
    FORMAT,
    checksum,
    checksum_files,
    claim,
    differences,
    read_json,
    refuse_changes,
    write_json,
)
from redraft_core.messages import Message, ToolCall, text_tool
from redraft_core.settings import defining
from redraft_core.weights import fingerprint
from redraft_train.base_models import base_label, find_base, load_tokenizer
from redraft_train.rendering import IGNORED, Example, Renderer
from redraft_train.settings import SftSettings

JOB = "job.json"


class Job(Struct, frozen=True, kw_only=True):
    """What a resumed training must share with the one that began."""

    format: int = FORMAT
    settings: dict[str, Any]


def check_base_model(settings: SftSettings, with_tools: bool, with_reasoning: bool) -> None:
    """Refuse a model that could not be trained on a run's data, before the run is paid for."""
    require_train_extra()
    calls = (ToolCall("call_0", "submit", '{"code": "pass"}'),) if with_tools else ()
    tools = [text_tool("submit", "Submit.", "code").to_openai()] if with_tools else []
    chat = [
        Message("system", "Solve."),
        Message("user", "Go."),
        Message("assistant", "", "Some thought." if with_reasoning else "", calls),
    ]
    list(_renderer(settings).examples(Row(chat, tools, [2], "The teacher's data")))


def fine_tune(dataset: Path, settings: SftSettings, folder: Path) -> CheckpointInfo:
    files = {split: path for split in SPLITS if (path := dataset / f"{split}.jsonl").is_file()}
    if "train" not in files:
        raise UsageError(f"{dataset} is not a dataset: it has no train.jsonl.")
    fixed = defining(settings.model_dump(mode="json"), {"activation_checkpointing"})
    job = Job(settings={**fixed, "data_checksum": checksum_files(files.values())})
    _refuse_another_job(folder, job)
    if info := read_info(folder):
        return info
    require_train_extra()
    rows = {split: list(read_rows(path)) for split, path in files.items()}
    renderer = _renderer(settings)
    examples = {"train": _tokenise(renderer, rows["train"])}
    counts = _count(renderer, examples["train"])
    examples["validation"] = _tokenise(renderer, rows.get("validation", []))
    card = read_card(dataset)
    teacher = f"taught by a {card.stand_in}" if card and card.stand_in else None
    with claim(folder, JOB):
        _refuse_another_job(folder, job)
        write_json(folder / JOB, job)
        scratch = folder / "in-progress"
        base = find_base(settings.base_model)
        from redraft_train.trainer import train  # Importing torch takes seconds.

        losses = train(base, renderer.tokenizer, examples, settings, scratch, folder)
        info = CheckpointInfo(
            base_model=settings.base_model,
            base_weights=fingerprint(base),
            weights=fingerprint(folder),
            stand_in="; ".join(filter(None, [base_label(settings.base_model), teacher])) or None,
            trained_on=tuple(card.training_sources if card else ()),
            template_kwargs=settings.template_kwargs,
            sampling=settings.sampling.model_dump(exclude_none=True),
            training={"job": checksum(job), **counts, **losses},
        )
        write_json(folder / INFO, info)
        shutil.rmtree(scratch)
        return info


def _refuse_another_job(folder: Path, job: Job) -> None:
    if (folder / JOB).exists():
        refuse_changes(folder, differences(read_json(folder / JOB, Job).settings, job.settings))


def _renderer(settings: SftSettings) -> Renderer:
    tokenizer = load_tokenizer(settings.base_model)
    return Renderer(
        tokenizer, settings.max_length, settings.template_kwargs, settings.drop_reasoning
    )


def _tokenise(renderer: Renderer, rows: list[Row]) -> list[Example]:
    return [example for row in rows for example in renderer.examples(row)]


def _count(renderer: Renderer, examples: list[Example]) -> dict[str, Any]:
    refused, shortened = renderer.counts["refused"], renderer.counts["shortened"]
    too_long = f"{refused} turns do not fit max_length ({renderer.max_length}) with their task"
    if not examples:
        cause = f"{too_long}. Raise it" if refused else "no assistant message has weight 1"
        raise UsageError(f"Nothing to train on: {cause}.")
    if refused:
        say(f"Warning: {too_long}, and are not trained on.")
    if shortened:
        say(f"Warning: to fit max_length, {shortened} turns see less history than when served.")
    return {
        "sequences": len(examples),
        "tokens": sum(len(example.input_ids) for example in examples),
        "supervised_tokens": sum(label != IGNORED for e in examples for label in e.labels),
        "turns": renderer.counts["turns"],
        "shortened_turns": shortened,
        "refused_turns": refused,
    }
