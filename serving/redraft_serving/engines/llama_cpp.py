"""The engine `llama-server`, of llama.cpp."""

import asyncio
import base64
import json
import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import psutil
from msgspec import structs

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import cache_folder, checksum, filling
from redraft_core.base.processes import in_child, usable_cores
from redraft_core.models.client import ORIGIN_TAG
from redraft_core.models.http import read_key
from redraft_core.models.origin import Origin
from redraft_core.store.model_config import read_object, text_config
from redraft_core.store.weights import fingerprint
from redraft_serving.engines.base import Command, Engine
from redraft_serving.engines.gguf_conversion import convert
from redraft_serving.layout import Layout
from redraft_serving.model import ServedModel, setup_checksums
from redraft_serving.probes import Failed, NotShown, Prober, Probes
from redraft_serving.settings import MOST_TOKENS, GgufType, ServeSettings

PROGRAM = "llama-server"
_CONVERSION = 1
"""A version. Increase it when the conversion changes, so that cached files are made anew."""
_SAMPLING = {
    "temperature": ("--temp", 1),
    "top_k": ("--top-k", 0),
    "top_p": ("--top-p", 1),
    "min_p": ("--min-p", 0),
    "repetition_penalty": ("--repeat-penalty", 1),
}
"""Flags, and the values that change nothing. llama.cpp's own defaults would narrow the sampling."""
_CHAT = [
    {"role": "system", "content": "Improve a solution."},
    {"role": "user", "content": "It's 12345.678 km to the café (नमस्ते, 你好).\n\n\tWhy?"},
    {"role": "assistant", "content": "```python\ndef f(X):\n    return X[:, 0]  # DON'T\n```"},
    {"role": "user", "content": "Score: 50.\nRounds left: 1."},
]


class LlamaProber(Prober):
    """The server has its own tokenizer, and its own engine for chat templates."""

    def probes(self) -> Probes:
        return {"origin": self._origin, "prompt": self._prompt, "speed": self._speed}

    async def _prompt(self) -> str:
        if self.model.is_gguf:
            raise NotShown("A GGUF file comes without the tokenizer to compare it with.")
        text = (await self._ask("/apply-template", {"messages": _CHAT}))["prompt"]
        served = (await self._ask("/tokenize", {"content": text, "add_special": True}))["tokens"]
        # In a child, or this process would hold PyTorch for days.
        own = partial(_prompt_ids, self.model.folder, dict(self.model.template_kwargs))
        if served != (wanted := await asyncio.to_thread(in_child, "check of the prompt", own)):
            raise Failed(
                f"The server's prompt ({len(served)} tokens) is not the chat template's "
                f"({len(wanted)}), so the model would not see what it was trained on."
            )
        return "The template's token ids, in a plain chat."

    async def _speed(self) -> str:
        body = {
            "prompt": "Count: " + "one, two, " * 8,
            "n_predict": 8,
            "grammar": "root ::= [a-z]{99}",
        }
        timings = (await self._ask("/completion", body))["timings"]
        reads, writes = timings["prompt_per_second"], timings["predicted_per_second"]
        return f"Alone, a request reads {reads:.1f} tokens a second, and writes {writes:.1f}."


class LlamaCpp(Engine):
    prober = LlamaProber

    def plan(self, config: dict[str, Any]) -> Layout:
        limit = text_config(config).get("max_position_embeddings") or MOST_TOKENS
        longest = self.settings.context_length or min(self.settings.cache_tokens, limit)
        return replace(super().plan(config), context_length=longest, memory=None)

    def require_installed(self) -> None:
        find_program(self.settings)

    def recorded(self, model: ServedModel) -> dict[str, Any]:
        kind = self.settings.gguf_type
        return {"quantization": None if kind == "f16" else kind}

    def command(self, model: ServedModel, origin: Origin, port: int, scratch: Path) -> Command:
        # Its own variables could switch on tools that run outside any sandbox.
        inherited = self.environment(model, origin).items()
        environment = {name: value for name, value in inherited if not name.startswith("LLAMA_")}
        # As variables, because a build that is too old for a flag would not start.
        environment |= {"LLAMA_ARG_CORS_ORIGINS": "localhost", "LLAMA_ARG_CACHE_RAM": "2048"}
        if key := read_key(self.settings.server_key_env):
            environment["LLAMA_API_KEY"] = key
        return Command(_argv(model, self.settings, origin, port), environment, scratch)


def find_program(settings: ServeSettings) -> Path:
    if found := shutil.which(Path(settings.llama_program or PROGRAM).expanduser()):
        return Path(found).absolute()
    raise UsageError(
        f"{settings.llama_program or PROGRAM} is no program here. Install llama.cpp and put "
        f"{PROGRAM} on PATH, or give its path with --llama-program. For a checkpoint, "
        "--engine transformers needs no installation."
    )


def _version(program: Path) -> str | None:
    done = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
    return next(iter(re.findall(r"(?m)^version: (.+)$", done.stdout + done.stderr)), None)


def gguf_file(model: ServedModel, kind: GgufType) -> Path:
    """The model's own file, or its conversion in the cache."""
    if model.is_gguf:
        return model.folder
    if model.adapter:
        raise UsageError(
            "Redraft cannot serve an adapter with llama.cpp. Merge it first, with `redraft train "
            "export`."
        )
    facts = [fingerprint(model.folder), setup_checksums(model.folder), _CONVERSION]
    file = cache_folder() / "gguf" / f"{checksum(facts)}-{kind}" / "model.gguf"
    if not file.exists():
        require_extra("train", "Conversions for llama.cpp", "gguf", "transformers")
        notify(f"Converting {model.name} for llama.cpp, into {file.parent}.")
        with filling(file.parent) as folder:  # In a child, which gives its memory back.
            in_child("conversion", partial(convert, model.folder, kind, folder / file.name))
    return file


def _argv(model: ServedModel, settings: ServeSettings, origin: Origin, port: int) -> list[str]:
    program = find_program(settings)
    assert origin.serving
    slots, context = settings.slots, origin.serving.context_length or settings.cache_tokens
    origin = structs.replace(
        origin, serving=structs.replace(origin.serving, version=_version(program))
    )
    threads = settings.server_cores or min(usable_cores(), psutil.cpu_count(logical=False) or 1)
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


def _prompt_ids(folder: Path, template_kwargs: Mapping[str, Any]) -> list[int]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = {"add_generation_prompt": True, "tokenize": False, **template_kwargs}
    text = tokenizer.apply_chat_template(_CHAT, **options)
    return list(tokenizer(text, add_special_tokens=False)["input_ids"])
