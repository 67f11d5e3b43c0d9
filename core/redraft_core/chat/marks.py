"""Other trainers' labels and loss weights (marks), and the reasons to leave a row out."""

import re
from contextlib import suppress
from typing import Any

from redraft_core.base.errors import UsageError

Fields = dict[str, Any]

LEFT_OUT = {
    "marked_bad": "a label, a weight or an outcome marks the chat as bad",
    "unsupported": "the chat holds more than text, or its messages are out of order",
    "missing_text": "a question is null or empty, or a tool's result is null",
    "unanswered": "the chat ends with a question, so its replies may be mere context",
    "broken_call": "a tool call is no JSON object, or a result follows no call",
    "unclear_reasoning": "a reply has two think blocks, or a think tag out of place",
}
LABELS = ("label", "kto_tag")
_WEIGHTS = ("weight", "loss_weight", "loss", "loss_scale", "train", "training", *LABELS)
_OUTCOMES = ("correct", "is_correct", "success", "resolved", "reward")
_BOOLEANS = {"false": "0", "no": "0", "true": "1", "yes": "1"}
_MEDIA = re.compile(r"(image|video|audio)(_(path|url|file))?s?|documents")
_USE_WEIGHT = "Give each assistant message `weight` 1 or 0 (loss or no loss) in its place."
_NOT_READ = {
    # Some of these are true for loss and some for none, or count tokens or characters.
    **dict.fromkeys(("mask", "masked", "loss_mask", "step_loss_mask", "labels"), _USE_WEIGHT),
    **dict.fromkeys(("completion_mask", "assistant_masks", "train_detail"), _USE_WEIGHT),
    **dict.fromkeys(("training_detail", "reasoning_training_detail"), _USE_WEIGHT),
    **dict.fromkeys(
        ("chat_template_kwargs", "enable_thinking"),
        "Remove it, and set `template_kwargs` for the whole training.",
    ),
    "history": "Put its turns first among the messages.",
}


class LeftOut(Exception):
    """Its one argument is a key of LEFT_OUT."""


def filled(fields: Fields) -> Fields:
    """Without nulls, which a table that merges two formats has in the other's columns."""
    return {key: value for key, value in fields.items() if value is not None}


def one_of(fields: Fields, *names: str) -> Any:
    """The value under any of these names for one thing. An empty one gives way to another."""
    given = [name for name in names if name in fields]
    first, *others = [name for name in given if fields[name]] or given[:1] or [""]
    for other in others:
        if fields[other] != fields[first]:
            raise UsageError(f"`{first}` and `{other}` differ. Remove one of them.")
    return fields[first] if given else None


def marks_in(fields: Fields) -> list[bool]:
    """Whether each of its marks asks for loss. Raises LeftOut and UsageError."""
    for key in sorted(fields.keys() & _NOT_READ):
        if fields[key] not in ("", [], {}):
            raise UsageError(f"`{key}` is not read. {_NOT_READ[key]}")
    marks = {key: fields[key] for key in _WEIGHTS if key in fields}
    for key, value in marks.items():
        if value not in (0, 1):
            raise UsageError(
                f"`{key}` must be 0 or 1, or false or true, not {value!r:.40}. "
                "If it does not say what to train on, rename it."
            )
    if any(value and _MEDIA.fullmatch(key) for key, value in fields.items()):
        raise LeftOut("unsupported")
    outcomes = []
    for key in fields.keys() & _OUTCOMES:
        with suppress(ValueError):  # As text too, since a spreadsheet may have saved it.
            outcomes.append(float(_BOOLEANS.get(text := str(fields[key]).lower(), text)))
    is_rejected = fields.get("chosen") is False or fields.get("rejected") is True
    return [value > 0 for value in (*marks.values(), *outcomes)] + ([False] if is_rejected else [])
