"""Finds each trained tensor's place in the base, by names and shapes alone."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from redraft_core.base.errors import UsageError
from redraft_core.store.model_config import read_object, text_config
from redraft_core.store.weights import stored_tensors

Shapes = Mapping[str, tuple[int, ...]]

PEFT_PREFIX = "base_model.model."
_CARRIED_OVER = ("model.visual.", "mtp.")
"""The vision tower and the multi-token prediction head, which the text-only model does not load."""
_HEAD, _EMBEDDINGS = "lm_head.weight", "model.embed_tokens.weight"
# ZeRO's shards keep the adapter's name, "default", which PEFT's files leave out.
_LORA_KEY = re.compile(rf"{re.escape(PEFT_PREFIX)}(.+)\.lora_([AB])(?:\.default)?\.weight")


def is_carried_over(name: str) -> bool:
    return name.startswith(_CARRIED_OVER)


def text_name(name: str) -> str:
    """As the text-only model calls the tensor."""
    return re.sub(r"^model\.language_model\.", "model.", name)


def match_weights(base: Path, trained: Shapes) -> dict[str, str]:
    """For each language-model tensor of the base, the trained one that replaces it."""
    wanted, problems = _language_model(base), []
    offered: dict[str, str] = {}
    for name in trained:
        if (other := offered.setdefault(text_name(name), name)) != name:
            problems.append(f"{name} is also there as {other}")
    # Of two tied tensors, the base and the step may each store one or both.
    tied = _is_tied(read_object(base / "config.json"))
    if _HEAD not in wanted and tied is not False:
        offered.pop(_HEAD, None)
    elif tied and _EMBEDDINGS in offered:
        offered.setdefault(_HEAD, offered[_EMBEDDINGS])
    problems += [f"{name} is not in the base" for key, name in offered.items() if key not in wanted]
    for key, (name, shape) in wanted.items():
        if key in offered:
            problems += _shape_problems(offered[key], trained, shape)
        else:
            problems.append(f"{name} is missing")
    refuse(problems)
    return {name: offered[key] for key, (name, _) in wanted.items()}


def match_lora(base: Path, trained: Shapes, rank: int) -> dict[str, tuple[str, str]]:
    """For each adapted weight of the base, its factors A and B."""
    weights, problems = _language_model(base), []
    factors: dict[str, dict[str, str]] = {}
    for name in trained:
        if not (key := _LORA_KEY.fullmatch(name)):
            problems.append(f"{name} is not a LoRA factor")
            continue
        weight, shape = weights.get(f"{text_name(key[1])}.weight", ("", ()))
        if len(shape) != 2:
            problems.append(f"{name} names no linear layer of the base")
        elif (other := factors.setdefault(weight, {}).setdefault(key[2], name)) != name:
            problems.append(f"{name} is also there as {other}")
        else:
            expected = {"A": (rank, shape[1]), "B": (shape[0], rank)}
            problems += _shape_problems(name, trained, expected[key[2]])
    for weight, pair in factors.items():
        problems += [f"lora_{side} of {weight} is missing" for side in "AB" if side not in pair]
    refuse(problems if trained else ["the adapter has no tensors"])
    return {weight: (pair["A"], pair["B"]) for weight, pair in factors.items()}


def missing_weights(folder: Path, needed: Iterable[str]) -> list[str]:
    """A quantised layer's tensors have other endings, so there any of its own will do."""
    config = read_object(folder / "config.json")
    stored = set(map(text_name, stored_tensors(folder)))
    if config.get("quantization_config"):
        stored |= {f"{name.rpartition('.')[0]}.weight" for name in stored}
    if _is_tied(config) is not False and stored & {_HEAD, _EMBEDDINGS}:
        stored |= {_HEAD, _EMBEDDINGS}
    return [name for name in needed if name not in stored]


def refuse(problems: list[str]) -> None:
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise UsageError(f"The trained weights do not make a whole model with their base:{listed}")


def _language_model(base: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The stored name and the shape of each tensor, by its text-only name."""
    if read_object(base / "config.json").get("quantization_config"):
        raise UsageError(f"{base} is quantised. Train from the model in full precision.")
    stored = stored_tensors(base).items()
    return {text_name(name): (name, t.shape) for name, t in stored if not is_carried_over(name)}


def _is_tied(config: dict[str, Any]) -> bool | None:
    """None where the config leaves it to the architecture's default."""
    tied: bool | None = (config | text_config(config)).get("tie_word_embeddings")
    return tied


def _shape_problems(name: str, trained: Shapes, expected: tuple[int, ...]) -> list[str]:
    if (shape := trained[name]) == expected:
        return []
    found = "is empty" if 0 in shape else f"has shape {list(shape)}"
    return [f"{name} {found}, where the base needs {list(expected)}"]
