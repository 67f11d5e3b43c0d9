"""How llama.cpp's `llama-server` is started."""

import base64
import json
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import msgspec
import psutil
from msgspec import structs

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import cache_folder, checksum, filling
from redraft_core.base.processes import in_child
from redraft_core.models.client import ORIGIN_TAG
from redraft_core.models.origin import Origin
from redraft_core.store.model_config import read_object
from redraft_core.store.weights import fingerprint
from redraft_serving.engines.gguf_conversion import convert
from redraft_serving.model import ServedModel, setup_checksums
from redraft_serving.settings import GgufType, ServeSettings

PROGRAM = "llama-server"
_CONVERSION = 1
"""Raise it when a checkpoint would be converted differently, so that the cache is made anew."""
_SAMPLING = {
    "temperature": ("--temp", 1),
    "top_k": ("--top-k", 0),
    "top_p": ("--top-p", 1),
    "min_p": ("--min-p", 0),
    "repetition_penalty": ("--repeat-penalty", 1),
}
"""Flags, and the values that change nothing. Its own defaults would narrow every model's choice."""


def find_program(settings: ServeSettings) -> Path:
    if found := shutil.which(Path(settings.llama_program or PROGRAM).expanduser()):
        return Path(found).absolute()
    raise UsageError(
        f"{settings.llama_program or PROGRAM} is no program here. Install llama.cpp and put "
        f"{PROGRAM} on PATH, or give its path with --llama-program. For a checkpoint, "
        "--engine transformers needs no installation."
    )


def _version(program: Path) -> str | None:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    return next(iter(re.findall(r"(?m)^version: (.+)$", said.stdout + said.stderr)), None)


def gguf_file(model: ServedModel, kind: GgufType) -> Path:
    """The model's own, or its conversion in the cache."""
    if model.is_gguf:
        return model.folder
    if model.adapter:
        raise UsageError(
            "llama.cpp is given no adapter. Merge it first, with `redraft train export`."
        )
    facts = [fingerprint(model.folder), setup_checksums(model.folder), _CONVERSION]
    file = cache_folder() / "gguf" / f"{checksum(facts)}-{kind}" / "model.gguf"
    if not file.exists():
        require_extra("train", "Conversions for llama.cpp", "gguf", "transformers")
        notify(f"Converting {model.name} for llama.cpp, into {file.parent}.")
        with filling(file.parent) as folder:  # In a child, which gives its memory back.
            in_child("conversion", partial(convert, model.folder, kind, folder / file.name))
    return file


def command(
    program: Path, model: ServedModel, settings: ServeSettings, origin: Origin, port: int
) -> list[str]:
    assert origin.serving
    slots, context = settings.slots, origin.serving.context_length or settings.cache_tokens
    origin = structs.replace(
        origin, serving=structs.replace(origin.serving, version=_version(program))
    )
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = settings.server_cores or min(cores or 1, psutil.cpu_count(logical=False) or 1)
    flags = {
        "--model": gguf_file(model, settings.gguf_type or "f16").absolute(),
        "--alias": model.name,
        # It cannot be wrapped as the other engines are, so a tag tells clients what it serves.
        "--tags": ORIGIN_TAG + base64.urlsafe_b64encode(msgspec.json.encode(origin)).decode(),
        "--host": settings.host,
        "--port": port,
        "--threads": threads,
        # Each slot has a context to itself, so that no request overflows because of another.
        "--parallel": slots,
        "--ctx-size": slots * context,
        "--chat-template-kwargs": json.dumps(dict(model.template_kwargs)),
        "--samplers": "penalties;temperature;top_k;top_p;min_p",  # In the other engines' order.
    }
    own = {} if model.is_gguf else read_object(model.folder / "generation_config.json")
    own |= model.sampling.model_dump(exclude_none=True)
    for name, (flag, neutral) in _SAMPLING.items():
        flags[flag] = neutral if own.get(name) is None else own[name]
    words = [str(word) for pair in flags.items() for word in pair]
    return [str(program), *words, "--jinja", "--no-webui", "--no-slots", "--offline"]


def environment(inherited: dict[str, str], key: str) -> dict[str, str]:
    """Its own variables could switch on tools that run outside any sandbox."""
    kept = {name: value for name, value in inherited.items() if not name.startswith("LLAMA_")}
    # As variables, because a build that is too old for a flag would not start.
    ours = {"LLAMA_ARG_CORS_ORIGINS": "localhost", "LLAMA_ARG_CACHE_RAM": "2048"}
    return kept | ours | ({"LLAMA_API_KEY": key} if key else {})
