"""`serve`."""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.commands.flags.common import AsFlags
from redraft.commands.output import DryRun, Json, print_json, print_result
from redraft.settings.environment import resolve
from redraft.wiring.served import served_model
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.store.checkpoint import locate_model
from redraft_serving import server
from redraft_serving.model import ServedModel, architecture, default_name, is_gguf
from redraft_serving.planning import describe, plan_layout
from redraft_serving.settings import ServeSettings
from redraft_train.base_models import RANDOM_MODEL


def serve(
    checkpoint: Annotated[
        str,
        Parameter(help="A checkpoint or adapter folder, a GGUF file, or a Hugging Face model."),
    ],
    /,
    *,
    name: Annotated[
        str | None,
        Parameter(help="The name that requests give the model. Default: its folder's name."),
    ] = None,
    base_model: Annotated[
        str | None, Parameter(help="An adapter's base model, if it is not where the adapter says.")
    ] = None,
    flags: Annotated[ServeSettings | None, AsFlags] = None,
    log: Annotated[Path | None, Parameter(help="A file to add the server's own output to.")] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    settings = resolve(ServeSettings, flags)
    name = name or default_name(checkpoint)
    if dry_run:
        layout = plan_layout(*architecture(base_model or checkpoint, offline=True), settings)
        notify(describe(layout))
        refusals = []
        try:
            if not (layout.memory or is_gguf(checkpoint)) and checkpoint != RANDOM_MODEL:
                locate_model(checkpoint, weights=False, offline=True)
            server.check_layout(layout, settings)
        except UsageError as error:
            refusals.append(str(error).replace(f"\n{describe(layout)}\n", " "))
            notify(f"As things are here: {refusals[0]}")
        shown = {"checkpoint": checkpoint, "name": name, **settings.model_dump()}
        print_json(shown | {"refusals": refusals, "layout": asdict(layout) | {"fits": layout.fits}})
        return
    server.check_serving(base_model or checkpoint, settings)  # Before any weights are fetched.
    model = served_model(checkpoint, name, base_model)
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve_until_stopped(model, settings, log, json))


async def _serve_until_stopped(
    model: ServedModel, settings: ServeSettings, log: Path | None, json: bool
) -> None:
    notify("Starting the server.")
    async with server.serve(model, settings, log) as running:
        stand_in = model.origin.stand_in
        ready = {"base_url": running.base_url, "model": model.name, "stand_in": stand_in}
        text = f"Ready: --model {model.name} --base-url {running.base_url}"
        text += f" --api-key-env {settings.server_key_env}" if settings.server_key_env else ""
        text += " (Ctrl-C stops it)" + (f"\nNote: {stand_in}." if stand_in else "")
        print_result(json, ready | {"probes": running.probes}, text)
        raise await running.crash()
