"""Turns a server's silent truncation of a prompt into the overflow that others would report.

Ollama drops the oldest messages, and then the start of what is left. A count that is too low only
raises the doubt, since gateways change tokenizers and some servers omit what they have cached.
A second request settles it: the same prompt with a longer start, which must count for more.
"""

from collections.abc import Sequence

from msgspec import structs

from redraft_core.base.errors import Rejected
from redraft_core.chat.messages import Message
from redraft_core.chat.prompt_size import PromptSize, prompt_tokens
from redraft_core.chat.replies import ContextOverflow, Model, Reply, Request
from redraft_core.models.apis.raw_requests import RawRequest
from redraft_core.store.events import Replied, Unused
from redraft_core.store.record import Record

SMALLEST_WINDOW = 1024
SMALLEST_PROMPT = 32
DRIFT = 32
PADDING_TOKENS = 400
SHORT_REPLY = 16
"""The least that the Responses API allows."""
MOST_FALSE_ALARMS = 3
"""In one case. After them, this server's counts are taken to mean nothing."""


async def recorded_answer(
    model: Model, role: str, request: Request, record: Record, key: str | None = None
) -> Reply:
    """Ask, and record the reply. Raises ContextOverflow if the model saw only part of the prompt.

    `key` is that of a request outside the agent's conversation.
    """
    state = record.trajectory
    reply = await model.answer(request)
    count = prompt_tokens(reply.usage) if reply.usage else 0
    if count >= SMALLEST_PROMPT and state.false_alarms < MOST_FALSE_ALARMS:
        size = _size_of(request.messages) if key else state.prompt_size
        if _may_be_truncated(count, size, request):
            await _check_by_probe(model, Replied(role, reply, key), count, request, record)
    record.append(Replied(role, reply, key))
    return reply


def padding(tokens: int) -> str:
    """Words that every tokenizer knows, so about a token each."""
    return "one two red car and the big old dog ran " * (tokens // 10)


def _size_of(messages: Sequence[Message]) -> PromptSize:
    size = PromptSize()
    for message in messages:
        size.add(message)
    return size


def _may_be_truncated(count: int, size: PromptSize, request: Request) -> bool:
    if count < SMALLEST_WINDOW and size.counted in (None, count):
        return False  # A constant, from a server that does not count.
    # A prompt that was cut by tokens fills a window, or half of one, almost exactly.
    is_round = count >= SMALLEST_WINDOW and abs(count - 2 ** ((count + 4).bit_length() - 1)) <= 4
    if count >= size.least - DRIFT and not is_round:
        return False
    most = len(repr([*request.messages, *request.tools]).encode()) // 2
    return most > max(count, SMALLEST_WINDOW)


async def _check_by_probe(
    model: Model, call: Replied, count: int, request: Request, record: Record
) -> None:
    def note(reply: Reply, unused: Unused) -> None:
        paid = structs.replace(reply, message=Message("assistant"), cut_off=False)
        record.append(Replied(call.role, paid, call.request, unused))

    try:
        longer = await model.answer(_with_a_longer_start(request))
    except (ContextOverflow, Rejected):  # A server that refuses does not truncate.
        return
    except BaseException:
        note(call.reply, "unchecked")
        raise
    grown = prompt_tokens(longer.usage) - count if longer.usage else PADDING_TOKENS
    if grown >= PADDING_TOKENS // 2:
        note(longer, "false_alarm")
        return
    note(longer, "probe")
    note(call.reply, "truncated")
    raise ContextOverflow(f"the server dropped all but {count} tokens of the prompt")


def _with_a_longer_start(request: Request) -> Request:
    at = next((n for n, message in enumerate(request.messages) if message.role == "user"), 0)
    text = padding(PADDING_TOKENS) + request.messages[at].content
    if isinstance(request, RawRequest):
        sent = list(request.fields["messages"])
        sent[at] = sent[at] | {"content": text}
        return RawRequest((), (), SHORT_REPLY, fields=request.fields | {"messages": sent})
    messages = list(request.messages)
    messages[at] = structs.replace(messages[at], content=text)
    return Request(messages, request.tools, SHORT_REPLY)
