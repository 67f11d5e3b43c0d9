"""How `vllm serve` is started. tests/stand_ins/vllm_release.py records each name used here."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import redraft_serving
from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text
from redraft_core.store.model_config import read_object, text_config
from redraft_serving.adapters import largest_rank
from redraft_serving.layout import Layout
from redraft_serving.model import ServedModel
from redraft_serving.settings import LOOPBACK, NO_PARSER, ServeSettings

RELEASE = "0.35.0"
LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
MOST_REQUESTS = 256
TEMPLATE = "chat_template.jinja"
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_RUST_FRONTEND": "0",  # It would not load the middleware.
    "VLLM_ENGINE_READY_TIMEOUT_S": "3600",
    # Its processes talk to each other without a key.
    "VLLM_HOST_IP": LOOPBACK,
    "VLLM_LOOPBACK_IP": LOOPBACK,
    "VLLM_DP_MASTER_IP": LOOPBACK,
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def find_program(settings: ServeSettings) -> Path:
    if settings.vllm_program:
        named = Path(settings.vllm_program).expanduser()
        if not (found := shutil.which(named.absolute()) or shutil.which(named)):
            raise UsageError(
                f"{settings.vllm_program} is no program. "
                "--vllm-program takes the path of one, such as /opt/vllm/bin/vllm."
            )
    elif not (
        found := shutil.which(Path(sys.executable).with_name("vllm")) or shutil.which("vllm")
    ):
        raise UsageError(
            'vLLM is not installed. In Redraft\'s checkout, run `pip install ".[serve]"`, or name '
            "another environment's with --vllm-program. --engine transformers serves without it."
        )
    return Path(found).absolute()


def environment(program: Path, scratch: Path) -> dict[str, str]:
    # This package alone: the rest of Redraft's environment must not shadow vLLM's own.
    package = Path(redraft_serving.__file__).parent
    (scratch / package.name).symlink_to(package)
    paths = {"PYTHONPATH": scratch, "PATH": program.parent}  # It runs ninja to build kernels.
    return ENVIRONMENT | {
        name: os.pathsep.join(filter(None, [str(first), os.environ.get(name)]))
        for name, first in paths.items()
    }


def base_name(model: ServedModel) -> str:
    """The name of the model without its adapter."""
    return f"{model.name}-base" if model.adapter else model.name


def parsers(model: ServedModel, settings: ServeSettings) -> tuple[str | None, str | None]:
    """For tool calls, and for reasoning."""
    tool = reasoning = NO_PARSER
    if str(read_object(model.folder / "config.json").get("model_type")).startswith("qwen"):
        # One architecture comes with and without thinking, and with either form of call.
        template = chat_template(model.folder)
        if "<tool_call>" in template:
            tool = "qwen3_coder" if "<function=" in template else "hermes"
        if "<think>" in template.rpartition("add_generation_prompt")[2]:
            reasoning = "qwen3"
    tool, reasoning = settings.tool_parser or tool, settings.reasoning_parser or reasoning
    return None if tool == NO_PARSER else tool, None if reasoning == NO_PARSER else reasoning


def chat_template(folder: Path) -> str:
    if (folder / TEMPLATE).exists():
        return read_text(folder / TEMPLATE)
    return str(read_object(folder / "tokenizer_config.json").get("chat_template"))


def arguments(model: ServedModel, settings: ServeSettings, layout: Layout, port: int) -> list[str]:
    config = read_object(model.folder / "config.json")
    dtype = text_config(config).get("dtype") or text_config(config).get("torch_dtype")
    tool_parser, reasoning_parser = parsers(model, settings)
    sampling = model.sampling.model_dump(exclude_none=True, include={"temperature", "top_p"})
    flags: dict[str, Any] = {
        "--served-model-name": base_name(model),
        "--host": settings.host,
        "--port": port,
        "--middleware": "redraft_serving.middleware.Middleware",
        "--disable-uvicorn-access-log": True,
        "--dtype": "bfloat16" if dtype == "float32" else "auto",
        "--quantization": settings.quantization and "fp8_per_tensor",
        "--language-model-only": "vision_config" in config,
        "--tensor-parallel-size": layout.tensor_parallel,
        "--data-parallel-size": layout.data_parallel,
        "--max-model-len": layout.context_length,
        "--max-num-seqs": _most_requests(layout),
        "--enable-prefix-caching": True,
        "--enable-prompt-tokens-details": True,
        # Left alone, it prefers a processor's template, and may hand it lists for strings.
        "--chat-template": (model.folder / TEMPLATE).exists() and model.folder / TEMPLATE,
        "--chat-template-content-format": "string",
        "--default-chat-template-kwargs": json.dumps(dict(model.template_kwargs)),
        "--override-generation-config": json.dumps(sampling),
        "--enable-auto-tool-choice": bool(tool_parser),
        "--tool-call-parser": tool_parser,
        "--reasoning-parser": reasoning_parser,
    }
    if model.adapter:
        flags["--enable-lora"] = True
        flags["--max-lora-rank"] = _allowed_rank(model.adapter)
        flags["--lora-modules"] = json.dumps({"name": model.name, "path": str(model.adapter)})
    words = ["serve", str(model.folder)]
    for flag, value in flags.items():
        if value:
            words += [flag] if value is True else [flag, str(value)]
    return words + shlex.split(settings.vllm_args)


def _most_requests(layout: Layout) -> int | None:
    """vLLM refuses to start if its limit, often 1024, exceeds the DeltaNet states it can hold."""
    if not (layout.memory and layout.memory.state_mib_per_request and layout.cache_gib):
        return None
    states = layout.cache_gib / layout.memory.request_gib(0, layout.tensor_parallel)
    return max(1, min(MOST_REQUESTS, int(states)))


def _allowed_rank(adapter: Path) -> int:
    if (rank := largest_rank(adapter)) > LORA_RANKS[-1]:
        raise UsageError(f"vLLM takes no adapter of rank {rank}. Serve the merged model.")
    return min(allowed for allowed in LORA_RANKS if allowed >= rank)
