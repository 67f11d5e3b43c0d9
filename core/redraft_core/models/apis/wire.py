"""What the two wire formats have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import structs

from redraft_core.chat.messages import Message, Tool
from redraft_core.chat.replies import ContextOverflow, Reply, Request, Usage
from redraft_core.models.apis.streams import Assembly
from redraft_core.models.http import Refusal

_RESERVED_TOKENS = 8
"""Some servers stop a few tokens short of their window."""


class Wire(Protocol):
    """A module that writes one API's requests and reads its replies."""

    PATH: str
    REPLY_NAME: str
    OUTPUT_LIMIT_FIELDS: tuple[str, ...]
    """The fields that limit a reply. The first is the usual one."""
    DEFAULTS: dict[str, Any]
    """Fields that extra_body may override."""
    STREAM_FORMS: tuple[dict[str, Any], ...]
    """The fields that ask for a stream. A server that refuses one form is given the next."""
    ASSEMBLY: type[Assembly]

    def write(self, request: Request) -> dict[str, Any]: ...

    def read(self, raw: dict[str, Any], tools: Sequence[Tool], output_limit: float) -> Reply: ...


def require_output(reply: Reply) -> None:
    """A model that ends its turn at once still writes a token, so none is the server's fault."""
    message, usage = reply.message, reply.usage
    if message.tool_calls or message.content.strip() or message.reasoning or reply.hides_reasoning:
        return
    if usage and usage.completion:
        return
    if not reply.cut_off:
        raise Refusal(200, "the reply holds no output")
    if usage and usage.prompt:
        raise ContextOverflow("the prompt leaves no room for a reply")


def window_in(listing: Mapping[str, Any]) -> int | None:
    """The tokens that a prompt and its reply may have, as vLLM, SGLang or llama.cpp list them."""
    meta = listing.get("meta")
    window = listing.get("max_model_len") or (isinstance(meta, dict) and meta.get("n_ctx"))
    return window if type(window) is int else None


def within_window(reply: Reply, request: Request, window: int) -> Reply:
    """Servers report a reply that met the window's end as too long, or even as complete.

    If the history took most of the window, that is an overflow, and no fault of the reply.
    """
    if not (usage := reply.usage):
        return reply
    left = window - usage.prompt - usage.completion
    if not 0 <= left <= (_RESERVED_TOKENS if reply.cut_off else 0):
        return reply
    if usage.prompt > window / 2 and any(each.role == "assistant" for each in request.messages):
        raise ContextOverflow(f"the reply met the end of the window of {window} tokens")
    return structs.replace(reply, cut_off=True)


def counted_reply(
    message: Message,
    counts: Mapping[str, Any],
    names: tuple[str, str],
    output_limit: float,
    cut_off: bool,
) -> Reply:
    """`names` are the API's names for the tokens that went in and came out."""
    if any(counts.get(name) is None for name in names):
        return Reply(message, None, cut_off)
    prompt, written = (int(counts[name]) for name in names)
    of_prompt, of_written = (counts.get(f"{name}_details") or {} for name in names)
    reasoning = int(of_written.get("reasoning_tokens") or 0)
    # Some servers bill reasoning as output, but leave it out of the output's count.
    left_out = max(0, int(counts.get("total_tokens") or 0) - prompt - written)
    if not left_out and reasoning > written:
        left_out = reasoning
    cached = int(of_prompt.get("cached_tokens") or 0)
    usage = Usage(prompt, written + left_out, cached, reasoning or left_out)
    if not all(0 <= count < 2**40 for count in structs.astuple(usage)):  # As -1 for "unknown".
        return Reply(message, None, cut_off)
    # Some report a call that was cut at the output limit as complete.
    return Reply(message, usage, cut_off or written >= output_limit)
