"""What is settled before a server starts: its engine, its layout, and what runs record of it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from shutil import which
from typing import Any

from msgspec import structs

from redraft_core.base.errors import UsageError
from redraft_core.models.origin import Origin, Serving
from redraft_core.store.model_config import text_config
from redraft_core.store.weights import StoredTensor
from redraft_serving.drafts import check_drafts
from redraft_serving.engines.base import Engine
from redraft_serving.engines.gguf_conversion import require_convertible
from redraft_serving.engines.llama_cpp import PROGRAM, LlamaCpp
from redraft_serving.engines.transformers import Transformers
from redraft_serving.engines.vllm import Vllm
from redraft_serving.gpus import usable_gpus
from redraft_serving.layout import Layout
from redraft_serving.memory import AS_STORED, estimate
from redraft_serving.model import GGUF_CONFIG, ServedModel, architecture, is_quantised
from redraft_serving.settings import EngineName, ServeSettings, flags_in

_ENGINES: dict[EngineName, type[Engine]] = {
    "vllm": Vllm,
    "transformers": Transformers,
    "llama.cpp": LlamaCpp,
}
_FROM_THE_MODEL = "context_length", "tool_parser", "reasoning_parser"
_SMALLER = {
    "bf16": {"fp8": "--quantization fp8", "int4": "a w4a16 export"},
    "fp8": {"int4": "a w4a16 export"},
}


def engine_for(layout: Layout, settings: ServeSettings) -> Engine:
    return _ENGINES[layout.engine](layout, settings)


def plan_layout(
    config: dict[str, Any], tensors: Mapping[str, StoredTensor], settings: ServeSettings
) -> Layout:
    """`tensors` may be empty, where the weights have not been fetched."""
    gpus = usable_gpus(settings.server_gpu_ids)
    limit = text_config(config).get("max_position_embeddings")
    context = settings.context_length or limit
    if limit and context > limit and "--hf-overrides" not in flags_in(settings.vllm_args):
        raise UsageError(
            f"The model takes at most {limit} tokens. Lower --context-length, "
            "or scale its positions with --hf-overrides in --vllm-args."
        )
    if settings.quantization and is_quantised(config):
        raise UsageError("The checkpoint is already quantised. Leave --quantization out.")
    engine = _choose_engine(config, bool(gpus), settings)
    is_plain = config and not is_quantised(config)
    precision = settings.quantization or ("bf16" if is_plain else AS_STORED)
    if engine == "vllm":
        check_drafts(config, tensors, settings)
    memory = estimate(config, tensors, with_mtp=bool(settings.draft_tokens))
    layout = Layout(engine, gpus, context, precision, memory)
    return engine_for(layout, settings).plan(config)


def _choose_engine(config: dict[str, Any], has_gpus: bool, settings: ServeSettings) -> EngineName:
    asked = settings.engine
    if config == GGUF_CONFIG:
        if asked not in (None, "fastest", "llama.cpp"):
            raise UsageError("A GGUF file is served by llama.cpp alone. Leave --engine out.")
        if settings.gguf_type:
            raise UsageError("A GGUF file is served as it is. Leave --gguf-type out.")
        return "llama.cpp"
    if asked == "fastest" and not has_gpus and (settings.llama_program or which(PROGRAM)):
        with suppress(UsageError):
            require_convertible(config)
            return "llama.cpp"
    if asked is None or asked == "fastest":
        if asked is None and settings.gguf_type:
            raise UsageError("--gguf-type is for llama.cpp. Add --engine llama.cpp.")
        return "vllm" if has_gpus else "transformers"
    if asked == "llama.cpp" and config:
        require_convertible(config)
    return asked


def require_fit(layout: Layout) -> None:
    if layout.fits is not False or not layout.memory:
        return
    if layout.host_gib:
        raise UsageError(
            "No GPU is in use, and the model is too large for this machine's "
            f"memory.\n{describe(layout)}\nIf this machine has a GPU, check nvidia-smi. To try "
            "anyway, give --check-memory=false."
        )
    raise UsageError(
        "By the estimate, the GPUs cannot hold the model and one "
        f"request.\n{describe(layout)}\nUse {' or '.join(_remedies(layout))}. To try anyway, give "
        "--check-memory=false."
    )


def _remedies(layout: Layout) -> Iterator[str]:
    """Only those with which it would fit."""
    if longest := layout.longest_request(layout.precision):
        yield f"--context-length {longest}"
    for precision, how in _SMALLER.get(layout.precision, {}).items():
        if (longest := layout.longest_request(precision)) >= (layout.context_length or 0):
            yield how
            break
        if longest:
            yield f"{how} with --context-length {longest}"
    yield "more GPUs for each copy"


def describe(layout: Layout) -> str:
    lines = []
    if (memory := layout.memory) and layout.context_length:
        request = memory.request_gib(layout.context_length)
        lines.append(
            f"Estimate: a request of {layout.context_length:,} tokens takes {request:.1f} GiB "
            f"({memory.kv_kib_per_token:g} KiB of KV cache a token, "
            f"{memory.state_mib_per_request:.0f} MiB for DeltaNet states)."
        )
        lines += [
            f"  {precision:<10}{size:6.1f} GiB of weights, {size + request:6.1f} with one request"
            for precision, size in memory.weights_gib.items()
        ]
    else:
        lines.append("There is no memory estimate for this model.")
    if layout.host_gib:
        need = "twice the bf16 figures" if layout.cpu_dtype == "float32" else "the bf16 figures"
        lines.append(
            f"transformers on this CPU takes {need}. This machine has {layout.host_gib:.0f} GiB."
        )
    return "\n".join(lines + _ENGINES[layout.engine].describe(layout))


def plan_engine(checkpoint: str, settings: ServeSettings) -> Engine:
    return engine_for(plan_layout(*architecture(checkpoint), settings), settings)


def origin_under(model: ServedModel, engine: Engine) -> Origin:
    """All but the engine's version, which the middleware adds."""
    layout, settings = engine.layout, engine.settings
    checks = {"memory": settings.check_memory, "probes": settings.check_probes}
    serving = Serving(
        layout.engine,
        layout.context_length,
        quantization=settings.quantization,
        cpu_dtype=layout.cpu_dtype,
        vllm_args=settings.vllm_args,
        tensor_parallel=layout.tensor_parallel,
        data_parallel=layout.data_parallel,
        draft_tokens=settings.draft_tokens,
        temperature=model.sampling.temperature,
        waived_checks=tuple(name for name, is_made in checks.items() if not is_made),
        models_own=tuple(name for name in _FROM_THE_MODEL if getattr(settings, name) is None),
        exported_as=model.exported_as,
    )
    return structs.replace(model.origin, serving=structs.replace(serving, **engine.recorded(model)))
