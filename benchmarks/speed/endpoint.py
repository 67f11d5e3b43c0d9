"""A mock endpoint on loopback, for measuring clients. It is no model."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web

WRITES_A_SECOND = 30
"""Of one stream: about the pace at which a busy server makes its tokens."""
PADDING = b"one two red car and the big old dog ran "


def calling(name, number, **arguments):
    call = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"id": f"call_{number}", "type": "function", "function": call}]}


class Request(msgspec.Struct):
    """Messages are left unread, since the mock shares its cores with what it measures."""

    model: str
    tools: list[dict] = []
    stream: bool = False
    max_tokens: int | None = None


def pieces(text):
    """Of four characters, as tokens are on average."""
    return [text[start : start + 4] for start in range(0, len(text or ""), 4)]


def deltas(message):
    yield {"role": "assistant", "content": ""}
    for name in ("reasoning_content", "content"):
        yield from ({name: piece} for piece in pieces(message.get(name)))
    for index, call in enumerate(message.get("tool_calls", ())):
        opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opening]}
        for piece in pieces(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def events(about, choice, usage):
    parts = [{"delta": delta, "finish_reason": None} for delta in deltas(choice["message"])]
    parts.append({"delta": {}, "finish_reason": choice["finish_reason"]})
    chunks = [{"choices": [{"index": 0, **part}]} for part in parts]
    for chunk in [*chunks, {"choices": [], "usage": usage}]:
        event = about | {"object": "chat.completion.chunk"} | chunk
        yield b"data: %b\n\n" % msgspec.json.encode(event)


async def stream(request, events, seconds):
    """As a server does, it writes all through the time that the reply takes."""
    began = time.monotonic()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    writes = min(len(events), round(seconds * WRITES_A_SECOND)) or len(events)
    for done in range(writes):
        if seconds:
            await asyncio.sleep(began + seconds * (done + 1) / writes - time.monotonic())
        first, last = (len(events) * n // writes for n in (done, done + 1))
        await response.write(b"".join(events[first:last]))
    await response.write_eof(b"data: [DONE]\n\n")
    return response


class Endpoint:
    """`script(body, turn)` gives the reply to a request that offers tools."""

    def __init__(
        self, script, seconds=0.0, slots=None, together=1, keeps_bodies=False, streams=True
    ):
        self.script, self.seconds, self.streams = script, seconds, streams
        self.slots = asyncio.Semaphore(slots or 10**6)
        self.together = asyncio.Barrier(together)
        self.longest_request = 0
        self.bodies = [] if keeps_bodies else None
        self.busy = []
        """When each reply took a slot, and when it gave it back."""

    async def reply(self, request):
        raw = await request.read()
        body = msgspec.json.decode(raw, type=Request)
        # Redraft checks a server before a run, and probes it if a prompt seems to fill a window.
        is_check = b"Reply with the word OK." in raw or (body.max_tokens == 16 and PADDING in raw)
        turn = raw.count(b'"assistant"')
        message = self.script(body, turn) if body.tools and not is_check else {"content": "OK"}
        if is_check:
            return await self._send(request, body, message, len(raw), 0)
        self.longest_request = max(self.longest_request, len(raw))
        if self.bodies is not None:
            self.bodies.append(raw)
        if body.tools:
            await self.together.wait()
        async with self.slots:
            began = time.monotonic()
            response = await self._send(request, body, message, len(raw), self.seconds)
            self.busy.append((began, time.monotonic()))
        return response

    async def _send(self, request, body, message, length, seconds):
        reason = "tool_calls" if "tool_calls" in message else "stop"
        message = {"role": "assistant", "content": None, **message}
        usage = {"prompt_tokens": length // 4, "completion_tokens": 20}
        usage["total_tokens"] = sum(usage.values())
        choice = {"index": 0, "message": message, "finish_reason": reason}
        about = {"id": "reply", "object": "chat.completion", "created": 0, "model": body.model}
        if body.stream and self.streams:
            return await stream(request, list(events(about, choice, usage)), seconds)
        await asyncio.sleep(seconds)
        return web.json_response({**about, "choices": [choice], "usage": usage})

    @asynccontextmanager
    async def serving(self, *routes):
        application = web.Application(client_max_size=2**28)
        application.add_routes([web.post("/v1/chat/completions", self.reply), *routes])
        runner = web.AppRunner(application, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()
