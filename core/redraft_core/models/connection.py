"""One request to a model server: streamed if the server allows, and read into a reply."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from redraft_core.base.nesting import decode_json
from redraft_core.chat.markup import unreadable_call
from redraft_core.chat.messages import Message, Tool
from redraft_core.chat.replies import ContextOverflow, Reply
from redraft_core.models.apis import raw_requests
from redraft_core.models.apis.refusals import (
    is_about_streaming,
    is_overflow,
    is_unreadable_call,
    raise_errors_in,
)
from redraft_core.models.apis.streams import BrokenStream, StreamReader
from redraft_core.models.apis.wire import Wire
from redraft_core.models.http import (
    CONNECT_SECONDS,
    HungUp,
    Refusal,
    SentOnce,
    open_session,
    quote,
    send,
)


class HttpConnection:
    """Sends requests to one address, and remembers which form of streaming it accepts."""

    def __init__(self, url: str, key: str, timeout: float) -> None:
        self.url, self._key, self._timeout = url, key, timeout
        self._session = open_session(url)
        self._headers = {"Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self.may_stream = True
        self.has_streamed = False
        self._refused_forms = 0
        self._closes_streams = False

    async def close(self) -> None:
        await self._session.close()

    async def served_models(self) -> dict[str, dict[str, Any]]:
        """The entries of /v1/models by name, or none if they cannot be read."""
        url = f"{self.url}/models"
        with suppress(Refusal, ValueError, LookupError, TypeError):
            raw = await send(self._session, url, CONNECT_SECONDS, self._key, headers=self._headers)
            return {str(model["id"]): model for model in decode_json(raw)["data"]}
        return {}

    async def ask(self, wire: Wire, body: dict[str, Any], tools: Sequence[Tool]) -> Reply:
        """Raises Refusal, Rejected or ContextOverflow."""
        try:
            return await self._ask(wire, body, tools)
        except HungUp:
            if not self.has_streamed:
                raise
            # llama.cpp hangs up after each stream, when the next request may be on its way.
            return await self._ask(wire, body, tools)

    async def _ask(self, wire: Wire, body: dict[str, Any], tools: Sequence[Tool]) -> Reply:
        may_stream = self.may_stream and body.get("stream", True)
        forms = wire.STREAM_FORMS if may_stream else ()
        for at in range(self._refused_forms, len(forms)):
            try:
                reply = await self._post(wire, forms[at] | body, tools)
            except Refusal as refusal:
                # If streaming has worked before, it is not the cause.
                if self.has_streamed or not is_about_streaming(refusal):
                    raise
            else:
                self._refused_forms = at
                return reply
        reply = await self._post(wire, body, tools)
        self._refused_forms = max(self._refused_forms, len(forms))
        return reply

    async def _post(self, wire: Wire, body: dict[str, Any], tools: Sequence[Tool]) -> Reply:
        reader, data = StreamReader(wire.ASSEMBLY()), SentOnce(msgspec.json.encode(body))
        url, options = self.url + wire.PATH, {"data": data, "headers": self._headers}
        try:
            raw = await send(self._session, url, self._timeout, self._key, reader.read, **options)
            output_limit = min(body.get(field, math.inf) for field in wire.OUTPUT_LIMIT_FIELDS)
            reply = read_reply(wire, raw, tools, output_limit)
        except Refusal as refusal:
            refusal.detail = quote(refusal.detail, self._key)  # An error in a 200 may echo the key.
            if is_overflow(refusal):
                raise ContextOverflow(refusal.detail) from None
            # Asking again would hide the model's slip from the score.
            if tools and wire is not raw_requests and is_unreadable_call(refusal):
                return Reply(Message("assistant", tool_calls=(unreadable_call("<tool_call>"),)))
            raise
        if reply is None:
            raise Refusal(200, f"not {wire.REPLY_NAME}: {quote(raw, self._key)}")
        if reader.was_stream:
            if self._closes_streams and not reader.assembly.is_closed:  # The usage was lost.
                raise BrokenStream
            self.has_streamed, self._closes_streams = True, reader.assembly.is_closed
        return reply


def read_reply(wire: Wire, raw: bytes, tools: Sequence[Tool], output_limit: float) -> Reply | None:
    """None if `raw` is no reply."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        body = _decode(raw)
        raise_errors_in(body[0] if isinstance(body, list) else body)  # Gemini lists its error.
        reply, name = wire.read(body, tools, output_limit), body.get("model")
        return msgspec.structs.replace(reply, model=name) if name and type(name) is str else reply
    return None


def _decode(raw: bytes) -> Any:
    try:
        return decode_json(raw)
    except ValueError:  # A model can emit half a character, which no later request could carry.
        text = json.dumps(json.loads(raw.decode(errors="replace")), ensure_ascii=False)
        return decode_json(text.encode(errors="replace"))
