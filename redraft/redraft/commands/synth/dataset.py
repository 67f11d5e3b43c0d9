"""`synth dataset`."""

from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.commands.flags.common import AsFlags
from redraft.commands.flags.serving import check_serve_flags, serving_from
from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft.settings.environment import resolve
from redraft_core.base.errors import UsageError
from redraft_core.settings.traits import defining
from redraft_core.store.dataset import Card
from redraft_synth.dataset.settings import DatasetSettings


def dataset(
    *runs: Annotated[
        Path, Parameter(help="Runs or folders of runs, such as those of `redraft synth rollouts`.")
    ],
    flags: Annotated[DatasetSettings | None, AsFlags] = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    if not runs:
        raise UsageError("Name a run: `redraft synth dataset RUN`.")
    settings = resolve(DatasetSettings, flags)
    check_serve_flags(None, False, reviewer=settings.reviewer)
    if dry_run:
        print_json(settings.model_dump(mode="json"))
        return
    from redraft.wiring.datasets import build_dataset

    with output_folder(save_path, runs, defining(settings, mode="json")) as folder:
        card = build_dataset(runs, settings, folder, serving_from(None))
    show_dataset(card, folder, json)


def show_dataset(card: Card, folder: Path, as_json: bool) -> None:
    from redraft_synth.dataset.card import summary_of

    result = {"path": folder, **msgspec.structs.asdict(card)}
    print_result(as_json, result, summary_of(card, folder))
