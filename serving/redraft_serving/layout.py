"""Chooses the engine, and how a model is spread over the GPUs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import which
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.base.provenance import memory_bytes
from redraft_core.store.model_config import text_config
from redraft_core.store.weights import StoredTensor
from redraft_serving.engines.gguf_conversion import require_convertible
from redraft_serving.engines.llama_cpp import PROGRAM
from redraft_serving.gpus import Gpu, usable_gpus
from redraft_serving.memory import AS_STORED, GIB, Memory, estimate, kv_heads
from redraft_serving.model import GGUF_CONFIG, is_quantised
from redraft_serving.settings import MOST_TOKENS, Dtype, Engine, ServeSettings, flags_in

WANTED_REQUESTS = 4
CPU_INFO = Path("/proc/cpuinfo")
_VLLM_ONLY = ("tensor_parallel", "data_parallel", "quantization", "tool_parser", "reasoning_parser")
_SPLIT_HEADS = ("num_attention_heads", "linear_num_key_heads", "linear_num_value_heads")


@dataclass(frozen=True)
class Layout:
    engine: Engine
    gpus: list[Gpu]
    context_length: int | None
    precision: str
    memory: Memory | None
    tensor_parallel: int = 1
    data_parallel: int = 1
    cache_gib: float | None = None
    """What each GPU has left for requests. None where that cannot be estimated."""
    full_requests: float | None = None
    """How many of the longest requests one copy of the model holds."""
    host_gib: float | None = None
    """The machine's memory within any cgroup limit, where transformers runs on its CPU."""
    cpu_dtype: Dtype | None = None

    @property
    def gpus_in_use(self) -> list[Gpu]:
        return self.gpus[: self.tensor_parallel * self.data_parallel]

    @property
    def fits(self) -> bool | None:
        """None where that cannot be estimated."""
        if self.host_gib and self.memory:
            return (1 + (self.cpu_dtype == "float32")) * self.memory.weights_gib[
                self.precision
            ] <= self.host_gib
        return None if self.full_requests is None else self.full_requests >= 1


def plan_layout(
    config: dict[str, Any], tensors: Mapping[str, StoredTensor], settings: ServeSettings
) -> Layout:
    """`tensors` may be empty, where the weights are not at hand."""
    gpus, text = usable_gpus(settings.server_gpu_ids), text_config(config)
    limit = text.get("max_position_embeddings")
    context = settings.context_length or limit
    if limit and context > limit and "--hf-overrides" not in flags_in(settings.vllm_args):
        raise UsageError(
            f"The model takes at most {limit} tokens. Lower --context-length, "
            "or scale its positions with --hf-overrides in --vllm-args."
        )
    if settings.quantization and is_quantised(config):
        raise UsageError("The checkpoint is already quantised. Leave --quantization out.")
    engine = _engine(config, bool(gpus), settings)
    is_plain = config and not is_quantised(config)
    precision = settings.quantization or ("bf16" if is_plain else AS_STORED)
    alone = Layout(engine, gpus, context, precision, estimate(config, tensors))
    if engine == "vllm":
        return _spread(alone, text, settings)
    for name in (*_VLLM_ONLY, "vllm_args"):
        if getattr(settings, name) not in (None, "", 1):
            raise UsageError(
                f"--{name.replace('_', '-')} is for vLLM, but the engine is {engine}"
                f"{'' if settings.engine else ', as nvidia-smi finds no GPU'}. Use --engine vllm."
            )
    if engine == "llama.cpp":
        longest = settings.context_length or min(settings.cache_tokens, limit or MOST_TOKENS)
        return replace(alone, context_length=longest, memory=None)
    if gpus:
        return alone
    dtype = settings.cpu_dtype or ("bfloat16" if _cpu_has_bfloat16() else "float32")
    return replace(alone, host_gib=memory_bytes() / GIB, cpu_dtype=dtype)


def _engine(config: dict[str, Any], has_gpus: bool, settings: ServeSettings) -> Engine:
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


def _cpu_has_bfloat16() -> bool:
    """Other processors emulate it, at a fraction of their speed in float32."""
    with suppress(OSError):
        return not {"amx_bf16", "avx512_bf16", "bf16"}.isdisjoint(CPU_INFO.read_text().split())
    return False


def _spread(alone: Layout, text: dict[str, Any], settings: ServeSettings) -> Layout:
    count, copies, asked = len(alone.gpus), settings.data_parallel, settings.tensor_parallel
    if asked and not _splits(text, asked):
        sizes = ", ".join(str(size) for size in range(1, 17) if _splits(text, size))
        raise UsageError(
            f"The model's heads cannot be split {asked} ways. --tensor-parallel can be {sizes}."
        )
    if count and (needed := (asked or 1) * (copies or 1)) > count:
        raise UsageError(
            f"--tensor-parallel times --data-parallel is {needed}, but {count} GPUs are visible."
        )
    most = max(1, count // (copies or 1))
    possible = [asked] if asked else [size for size in range(1, most + 1) if _splits(text, size)]
    options = [_shared_by(alone, size, copies or max(1, count // size)) for size in possible]
    # Without an estimate, the widest split is the one most likely to fit.
    return next((o for o in options if (o.full_requests or 0) >= WANTED_REQUESTS), options[-1])


def _splits(text: dict[str, Any], ways: int) -> bool:
    if not text.get("num_attention_heads"):
        return True
    shares_kv_heads = max(ways, kv_heads(text)) % min(ways, kv_heads(text)) == 0
    return shares_kv_heads and all((text.get(heads) or ways) % ways == 0 for heads in _SPLIT_HEADS)


def _shared_by(alone: Layout, size: int, copies: int) -> Layout:
    layout = replace(alone, tensor_parallel=size, data_parallel=copies)
    smallest = min((gpu.gib or 0 for gpu in alone.gpus[: size * copies]), default=0)
    if not (alone.memory and alone.context_length and smallest):
        return layout
    cache = max(0, alone.memory.cache_gib(alone.precision, smallest, size))
    requests = cache / alone.memory.request_gib(alone.context_length, size)
    return replace(layout, cache_gib=cache, full_requests=requests)


def require_fit(layout: Layout) -> None:
    if layout.fits is not False or not layout.memory:
        return
    if layout.host_gib:
        raise UsageError(
            f"No GPU is in use, and the model is too large for this machine's memory.\n"
            f"{describe(layout)}\nCheck nvidia-smi. --check-memory=false goes on."
        )
    state = layout.memory.request_gib(0, layout.tensor_parallel)
    per_1024 = layout.memory.request_gib(1024, layout.tensor_parallel) - state
    longest = int(((layout.cache_gib or 0) - state) / per_1024) * 1024 if per_1024 else 0
    fixes = [f"--context-length {longest}"] if longest > 0 else []
    fixes += ["--quantization fp8"] if layout.precision == "bf16" else []
    raise UsageError(
        f"By the estimate, the GPUs cannot hold the model and one request.\n{describe(layout)}\n"
        f"Use {' or '.join([*fixes, 'more GPUs for each copy'])}. --check-memory=false goes on."
    )


def describe(layout: Layout) -> str:
    lines = []
    if (memory := layout.memory) and layout.context_length:
        request = memory.request_gib(layout.context_length)
        lines.append(
            f"Estimate: a request of {layout.context_length:,} tokens takes {request:.1f} GiB "
            f"({memory.kv_kib_per_token:g} KiB of KV cache a token, "
            f"{memory.state_mib_per_request:.0f} MiB of DeltaNet state)."
        )
        lines += [
            f"  {precision:<10}{size:6.1f} GiB of weights, {size + request:6.1f} with one request"
            for precision, size in memory.weights_gib.items()
        ]
    else:
        lines.append("There is no memory estimate for this model.")
    if layout.host_gib:
        lines.append(
            f"transformers on this CPU takes {'twice ' * (layout.cpu_dtype == 'float32')}the bf16 "
            f"figures. This machine has {layout.host_gib:.0f} GiB."
        )
    if layout.engine == "vllm":
        room = layout.full_requests
        lines.append(
            f"vLLM, {layout.precision}, tensor parallel {layout.tensor_parallel}, "
            f"data parallel {layout.data_parallel}"
            + ("." if room is None else f": each copy holds {room:.1f} such requests.")
        )
        if idle := len(layout.gpus) - len(layout.gpus_in_use):
            lines.append(f"GPUs that stay idle: {idle}.")
    return "\n".join(lines)
