"""Wraps vLLM's or transformers' web app: the key, the origin, the chat template, and routing.

It runs in the server's environment, which may be vLLM's own, so it imports nothing of Redraft's.
"""

import asyncio
import hashlib
import json
import os
import secrets
import sys
from contextlib import suppress
from functools import cached_property
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from redraft_serving import FACTS_VARIABLE, KEY_VARIABLE, TEMPLATE_ROUTE

RANK_HEADER = b"x-data-parallel-rank"


class Middleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._facts = json.loads(os.environ[FACTS_VARIABLE])
        self._key = os.environ.get(KEY_VARIABLE, "").encode()
        serving = self._facts["origin"]["serving"]
        serving["version"] = getattr(sys.modules.get(serving["engine"]), "__version__", None)
        self._copies = serving["data_parallel"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path")
        if scope["type"] == "lifespan" or path == "/health":
            await self._app(scope, receive, send)
        elif self._key and not self._has_key(scope):
            await JSONResponse({"error": "Unauthorized"}, 401)(scope, receive, send)
        elif path == "/v1/models" and scope.get("method") == "GET":
            await self._list_models(scope, receive, send)
        elif path == TEMPLATE_ROUTE and scope.get("method") == "POST":
            response = await asyncio.to_thread(self._render, await Request(scope, receive).body())
            await response(scope, receive, send)
        elif path == "/v1/chat/completions" and self._copies > 1:
            await self._keep_with_one_copy(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _keep_with_one_copy(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Each copy has its own prefix cache, and vLLM would choose among them by load alone.

        By a hash, because several of vLLM's processes take requests and share no memory.
        """
        body = await Request(scope, receive).body()
        with suppress(ValueError, LookupError, TypeError, RecursionError):  # The engine says why.
            chat = json.loads(body)["messages"]
            opening = chat[: [message["role"] for message in chat].index("user") + 1]
            digest = hashlib.sha256(json.dumps(opening, sort_keys=True).encode()).hexdigest()
            rank = RANK_HEADER, b"%d" % (int(digest, 16) % self._copies)
            scope = {**scope, "headers": [*scope["headers"], rank]}  # A caller's own comes first.
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        await self._app(scope, replay, send)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
        return scheme.lower() == b"bearer" and secrets.compare_digest(key, self._key)

    async def _list_models(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Let a run record which checkpoint answered, and whether it is a stand-in."""
        sent: list[Message] = []

        async def hold(message: Message) -> None:
            sent.append(message)

        await self._app(scope, receive, hold)
        if sent and sent[0]["status"] == 200:
            listing = json.loads(b"".join(message.get("body", b"") for message in sent))
            for model in listing["data"]:
                if model["id"] == self._facts["name"]:
                    model["redraft"] = self._facts["origin"]
            await JSONResponse(listing)(scope, receive, send)
        else:
            for message in sent:
                await send(message)

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self._facts["folder"])

    def _render(self, body: bytes) -> JSONResponse:
        """A chat's last turn and its prompt, straight from the template, as training makes them."""
        try:
            asked, tokenizer = json.loads(body), self._tokenizer
            options = {"tools": asked["tools"], "tokenize": False, **self._facts["template_kwargs"]}
            chat = asked["messages"]
            prompt = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True, **options)
            whole = tokenizer.apply_chat_template(chat, **options)
            reply = whole[len(prompt) :].rstrip() if whole.startswith(prompt) else ""
            ids, reply_ids = tokenizer([prompt, reply], add_special_tokens=False)["input_ids"]
        except Exception as error:  # A template may raise anything.
            return JSONResponse({"error": f"{type(error).__name__}: {error}"}, 400)
        tags = [*filter(tokenizer.added_tokens_decoder.__contains__, reply_ids)]
        if tags and tags[-1] == reply_ids[-1]:  # The end of the turn.
            reply = reply.removesuffix(tokenizer.decode([tags.pop()]))
        turn = {"prompt": prompt, "prompt_ids": ids, "reply": reply, "reply_ids": reply_ids}
        return JSONResponse(turn | {"tag_ids": tags})
