"""`serve`."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.output import (
    AsFlags,
    DryRun,
    Json,
    print_json,
    print_result,
)
from redraft.presets import resolve
from redraft_core.checkpoint import locate_model, read_info, require_train_extra
from redraft_core.console import say
from redraft_core.files import checksum
from redraft_core.protocols import Origin
from redraft_core.settings import Sampling
from redraft_serving import server
from redraft_serving.settings import ServeSettings


def serve(
    checkpoint: Annotated[str, Parameter(help="A checkpoint folder or a Hugging Face model.")],
    /,
    *,
    name: Annotated[
        str | None, Parameter(help="The model's name in requests. Default: its folder's.")
    ] = None,
    flags: Annotated[ServeSettings | None, AsFlags] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    settings = resolve(ServeSettings, flags)
    name = name or Path(checkpoint).resolve().name
    if dry_run:
        print_json({"checkpoint": checkpoint, "name": name, **settings.model_dump()})
        return
    require_train_extra()
    folder = locate_model(checkpoint)
    info = read_info(folder)
    sampling = Sampling.parse(info.sampling if info else {}, folder)
    origin = info.origin if info else Origin(checksum(str(folder)))
    model = server.ServedModel(folder, name, origin, info.template_kwargs if info else {}, sampling)
    stand_in = origin.stand_in

    async def serve_until_stopped() -> None:
        say("Starting the server.")
        async with server.serve(model, settings) as running:
            ready = {"base_url": running.base_url, "model": name, "stand_in": stand_in}
            text = f"Ready: --model {name} --base-url {running.base_url} (Ctrl-C stops it)"
            print_result(json, ready, text + (f"\nNote: {stand_in}." if stand_in else ""))
            raise await running.crash()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve_until_stopped())
