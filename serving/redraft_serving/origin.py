"""What a run records of the server that answered it."""

from msgspec import structs

from redraft_core.models.origin import Origin, Serving
from redraft_serving.engines import transformers as transformers_engine
from redraft_serving.engines import vllm as vllm_engine
from redraft_serving.layout import Layout, plan_layout
from redraft_serving.model import ServedModel, architecture
from redraft_serving.settings import ServeSettings

_FROM_THE_MODEL = "context_length", "tool_parser", "reasoning_parser"


def layout_for(model: ServedModel, settings: ServeSettings) -> Layout:
    return plan_layout(*architecture(str(model.folder)), settings)


def origin_under(model: ServedModel, settings: ServeSettings, layout: Layout) -> Origin:
    """All but the engine's version, which the middleware adds."""
    context = layout.context_length
    quantization: str | None = settings.quantization
    parsers = vllm_engine.parsers(model, settings) if layout.engine == "vllm" else (None, None)
    if layout.engine == "transformers":
        context = transformers_engine.longest_request(model, settings, layout)
    elif layout.engine == "llama.cpp" and settings.gguf_type != "f16":
        quantization = settings.gguf_type
    checks = {"memory": settings.check_memory, "probes": settings.check_probes}
    serving = Serving(
        layout.engine,
        context,
        *parsers,
        quantization,
        cpu_dtype=layout.cpu_dtype,
        vllm_args=settings.vllm_args,
        tensor_parallel=layout.tensor_parallel,
        data_parallel=layout.data_parallel,
        temperature=model.sampling.temperature,
        waived_checks=tuple(name for name, is_made in checks.items() if not is_made),
        models_own=tuple(name for name in _FROM_THE_MODEL if getattr(settings, name) is None),
    )
    return structs.replace(model.origin, serving=serving)
