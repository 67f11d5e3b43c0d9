"""How `transformers serve` is started."""

import json
import sys
from pathlib import Path

from redraft_core.store.model_config import layer_types, read_object, text_config
from redraft_serving.layout import Layout
from redraft_serving.model import ServedModel
from redraft_serving.settings import ServeSettings

BLOCK_TOKENS = 16


def is_batched(model: ServedModel) -> bool:
    return "linear_attention" not in layer_types(read_object(model.folder / "config.json"))


def _cache(settings: ServeSettings) -> int:
    return max(settings.cache_tokens, settings.context_length or 0)


def longest_request(model: ServedModel, settings: ServeSettings, layout: Layout) -> int | None:
    if not is_batched(model):
        return layout.context_length
    return min(_cache(settings), layout.context_length or _cache(settings))


def command(model: ServedModel, settings: ServeSettings, layout: Layout, port: int) -> list[str]:
    words = [sys.executable, "-P", "-m", "redraft_serving.engines.transformers_server"]
    words += ["serve", model.name, "--host", settings.host, "--port", str(port)]
    words += ["--chat-template-kwargs", json.dumps(dict(model.template_kwargs))]
    if layout.cpu_dtype:
        words += ["--device", "cpu", "--dtype", layout.cpu_dtype]
    longest = settings.context_length
    if is_batched(model):
        cache, longest = _cache(settings), longest_request(model, settings, layout)
        words += ["--continuous-batching", "--cb-block-size", str(BLOCK_TOKENS)]
        words += ["--cb-max-batch-tokens", "256", "--cb-num-blocks", str(cache // BLOCK_TOKENS)]
    return words + (["--max-model-len", str(longest)] if longest else [])


def stage(model: ServedModel, scratch: Path) -> None:
    """Link the model under its served name, with sampling that requests can really change.

    The server decodes greedily at any temperature unless the model's own settings say to sample.
    When it batches, it also ignores each request field that those settings leave neutral.
    """
    staged = scratch / model.name
    staged.mkdir(parents=True)
    for file in model.folder.iterdir():
        if file.name != "generation_config.json":
            (staged / file.name).symlink_to(file.absolute())
    config = text_config(read_object(model.folder / "config.json"))
    generation = {"eos_token_id": config.get("eos_token_id")}
    generation |= read_object(model.folder / "generation_config.json")
    generation |= model.sampling.model_dump(exclude_none=True, include={"temperature", "top_p"})
    generation.pop("_from_model_config", None)
    generation["do_sample"] = True
    adjustable = not model.sampling_is_fixed
    generation["top_k"] = generation.get("top_k") or (config.get("vocab_size") if adjustable else 0)
    if generation.get("temperature") == 0:
        generation["temperature"] = 1e-5  # It refuses 0, and a top_k of 1 would bind all requests.
    for field in ("temperature", "top_p"):
        if adjustable and generation.get(field) in (None, 1):
            generation[field] = 1 - 1e-6
    (staged / "generation_config.json").write_text(json.dumps(generation))
