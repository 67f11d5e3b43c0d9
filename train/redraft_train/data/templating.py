"""A chat as the text and tokens that a server makes of it, for SFT and ORPO alike."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import jinja2

from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import served_tool

Chat = list[dict[str, Any]]


def chat_text(
    tokenizer: Any,
    template_kwargs: Mapping[str, Any],
    chat: Chat,
    tools: Iterable[dict[str, Any]],
    ask: bool,
    place: str,
) -> str:
    """With `ask`, it ends where the next reply begins. An error names the chat by its `place`."""
    try:
        text: str = tokenizer.apply_chat_template(
            chat,
            tools=[*map(served_tool, tools)] or None,
            add_generation_prompt=ask,
            tokenize=False,
            **template_kwargs,
        )
    except (jinja2.TemplateError, ValueError, TypeError, IndexError) as error:
        raise UsageError(f"{place}: the chat template refuses this conversation: {error}") from None
    return text


def encode(tokenizer: Any, text: str) -> list[int]:
    return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))


def check_template_kwargs(tokenizer: Any, keys: Iterable[str]) -> None:
    """A template ignores what it does not know. Only typos are refused: presets suit many bases."""
    words = set(re.findall(r"\w+", str(tokenizer.chat_template)))
    for key in sorted(set(keys) - words):
        if near := get_close_matches(key, words, n=1, cutoff=0.85):
            raise UsageError(f"The chat template has no {key!r}. Did you mean {near[0]!r}?")
        notify(
            f"Warning: the chat template has no {key!r}, so that key of template_kwargs has no "
            "effect."
        )
