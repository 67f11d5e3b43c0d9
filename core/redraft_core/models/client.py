"""A model behind an OpenAI-compatible endpoint, or behind several that are alike."""

import asyncio
import base64
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import msgspec

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure, Rejected, UsageError, suggest
from redraft_core.chat.messages import Message, Tool
from redraft_core.chat.replies import ContextOverflow, Reply, Request
from redraft_core.models.apis import chat_api, raw_requests, responses_api
from redraft_core.models.apis.refusals import affects_every_case
from redraft_core.models.apis.streams import BrokenStream
from redraft_core.models.apis.wire import Wire, require_output, window_in, within_window
from redraft_core.models.connection import HttpConnection
from redraft_core.models.http import Refusal, Retrier, quote, read_key, retrying
from redraft_core.models.origin import Origin, origin_conflicts
from redraft_core.models.replicas import Replica, Replicas
from redraft_core.models.settings import RULE_BASED, RULE_BASED_POLICIES, Endpoint

QUIET_SECONDS = 15
ORIGIN_TAG = "redraft:"
"""llama-server lists no keys of ours, so its Origin is a tag: this, then JSON in base64."""
WIRES: dict[str, Wire] = {"chat": chat_api, "responses": responses_api}
GREETING = Message("user", "Reply with the word OK.")


def listed_origin(entry: dict[str, Any]) -> Origin | None:
    """From a model's entry in /v1/models."""
    with suppress(ValueError, TypeError):
        for tag in map(str, entry.get("tags") or ()):
            if tag.startswith(ORIGIN_TAG):
                packed = base64.urlsafe_b64decode(tag.removeprefix(ORIGIN_TAG) + "==")
                return msgspec.json.decode(packed, type=Origin)
        return msgspec.convert(entry.get("redraft"), Origin)
    return None


class ChatClient:
    def __init__(self, endpoint: Endpoint) -> None:
        if not endpoint.model or not endpoint.base_url:
            missing = "--base-url" if endpoint.model else "--model"
            is_near = str(endpoint.model).startswith(RULE_BASED[:4])
            hint = f" The stand-ins are {', '.join(RULE_BASED_POLICIES)}." if is_near else ""
            raise UsageError(
                f"No endpoint to ask: {missing} is not set. Give the model's name with --model and "
                f"its server's address with --base-url, such as http://localhost:8000/v1.{hint}"
            )
        self.endpoint = endpoint
        self._replicas = Replicas(endpoint.addresses)
        self._origin: Origin | None = None
        self._window: int | None = None
        """Known once the model's listing has been read, as it is before every run."""
        self._wire = WIRES[endpoint.api]
        self._key = read_key(endpoint.api_key_env)
        self._retrier = Retrier(endpoint.base_url, endpoint.retries)

    async def __aenter__(self) -> Self:
        addresses, timeout = self.endpoint.addresses, self.endpoint.timeout
        self._connections = {url: HttpConnection(url, self._key, timeout) for url in addresses}
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._connections.values():
            await connection.close()

    async def answer(self, request: Request) -> Reply:
        body, wire = self._body(request), self._wire_for(request)

        async def post(replica: Replica) -> Reply:
            may_have_changed = replica.has_failed and self._origin
            if may_have_changed and self._differences(await self._origin_at(replica.url)):
                raise Refusal(None, f"{replica.url} is down, or now serves another model")
            connection = self._connections[replica.url]
            try:
                reply = await connection.ask(wire, body, request.tools)
            except Refusal as refusal:
                await self._stop_if_permanent(connection, refusal)
                raise
            require_output(reply)
            replica.has_failed, replica.suspended_until = False, 0
            return reply

        send_with_retries = partial(self._retrier.send, partial(self._replicas.send, post))
        try:
            try:
                reply = await send_with_retries()
            except ContextOverflow:
                # Without an output limit the server grants what is left of its window.
                if body.keys().isdisjoint(self._wire.OUTPUT_LIMIT_FIELDS):
                    raise
                for field in self._wire.OUTPUT_LIMIT_FIELDS:
                    body.pop(field, None)
                reply = await send_with_retries()
        except Refusal as refusal:
            kind = Rejected if refusal.status in (400, 403, 422) else Failure
            raise kind("endpoint", str(refusal)) from None
        return within_window(reply, request, self._window) if self._window else reply

    async def check(self, tools: Sequence[Tool] = ()) -> Reply:
        """Send one request with a run's fields, so that a mistake shows before any work."""
        replicas = self._replicas.all
        said = await asyncio.gather(*(self._check(replica.url, tools) for replica in replicas))
        errors = {r: s for r, s in zip(replicas, said, strict=True) if isinstance(s, Refusal)}
        for replica, refusal in errors.items():
            if len(errors) == len(replicas) or not refusal.is_outage:
                fix = await self._fix_for(replica.url, refusal)
                raise UsageError(f"{replica.url}: {str(refusal).rstrip('.')}. {fix}")
            replica.suspend(refusal)
        if len(replicas) > 1:
            await self._require_same_model([r.url for r in replicas if r not in errors])
        return next(reply for reply in said if isinstance(reply, Reply))

    async def probe(self, request: Request) -> Reply | None:
        """None if the server refuses it. An outage is waited out, since it tells nothing."""
        connection = self._connections[self._replicas.first_working().url]
        # Not 500, with which llama.cpp refuses what its template cannot hold.
        transient = None, 408, 429, 502, 503, 504
        ask = partial(connection.ask, self._wire, self._body(request), ())
        try:
            reply: Reply = await retrying(self.endpoint.retries, only=transient)(ask)
        except (Rejected, ContextOverflow):
            return None
        except Refusal as refusal:
            if refusal.status not in transient:
                return None
            raise UsageError(
                f"{connection.url}: {str(refusal).rstrip('.')}. Its chat template could not be "
                "checked. Check the server's log or your quota, and try again."
            ) from None
        return reply

    async def origin(self) -> Origin | None:
        """What `redraft serve` says of the model. Other servers say nothing."""
        if len(self._replicas.all) > 1:
            return self._origin  # As `check` found it.
        return await self._origin_at(self._replicas.all[0].url)

    async def listing(self) -> dict[str, Any]:
        """The model's entry in /v1/models, or {}. Of replicas, the first that is up is asked."""
        return await self._listing_at(self._replicas.first_working().url)

    async def _stop_if_permanent(self, connection: HttpConnection, refusal: Refusal) -> None:
        """Stops the run if every other case would fail the same way."""
        is_permanent = affects_every_case(refusal)
        if is_permanent is None:  # A harmless request tells whether the content was the cause.
            try:
                await connection.ask(self._wire, self._body(Request([GREETING])), ())
            except (Refusal, Rejected, ContextOverflow) as second:
                is_permanent = getattr(second, "status", None) == refusal.status
        if is_permanent:
            raise UsageError(
                f"{connection.url}: {str(refusal).rstrip('.')}. Check the key and its credit, "
                "and that the model is still served. The same command resumes."
            ) from None

    async def _check(self, url: str, tools: Sequence[Tool]) -> Reply | Refusal:
        waiting = f"Waiting up to {self.endpoint.timeout:g} s for a first reply from {url}."
        notice = asyncio.get_running_loop().call_later(QUIET_SECONDS, notify, waiting)
        try:
            return await self._first_reply(self._connections[url], tools)
        except ContextOverflow as overflow:
            raise UsageError(
                f"{url}: {overflow} Lower --max-output-tokens, or for another role, its "
                "max_output_tokens."
            ) from None
        except Refusal as refusal:
            return refusal
        finally:
            notice.cancel()

    async def _first_reply(self, connection: HttpConnection, tools: Sequence[Tool]) -> Reply:
        """Gives up streaming if only a plain reply comes, or only a plain one counts its tokens."""
        body = self._body(Request([GREETING], tools))
        briefly = retrying(min(2, self.endpoint.retries), only=(429, 500, 502, 503, 504))
        ask = partial(briefly, connection.ask, self._wire, body, tools)
        streamed: Reply | Refusal
        for _ in range(2):  # Any stream may break once.
            try:
                streamed = await ask()
            except BrokenStream as broken:
                streamed = broken
                continue
            except Refusal as refusal:
                if refusal.status not in (400, 422) or any(name in refusal.detail for name in body):
                    raise
                streamed = refusal  # The error names no field, so streaming may be its cause.
            break
        if isinstance(streamed, Reply) and (
            _has_token_count(streamed) or not connection.has_streamed
        ):
            return streamed
        connection.may_stream = False
        with suppress(Refusal):
            plain: Reply = await ask()
            if _has_token_count(plain) or isinstance(streamed, Refusal):
                return plain
        connection.may_stream = True
        if isinstance(streamed, Refusal):
            raise streamed
        return streamed

    async def _require_same_model(self, urls: Sequence[str]) -> None:
        self._origin, *others = await asyncio.gather(*map(self._origin_at, urls))
        for url, origin in zip(urls[1:], others, strict=True):
            if unlike := self._differences(origin):
                raise UsageError(
                    f"Replicas must serve one model alike, but from {urls[0]} to {url}, "
                    f"{unlike[0]}. Give each model a run of its own."
                )

    def _differences(self, origin: Origin | None) -> list[str]:
        return origin_conflicts(self._origin or Origin(), origin or Origin())

    async def _origin_at(self, url: str) -> Origin | None:
        return listed_origin(await self._listing_at(url))

    async def _listing_at(self, url: str) -> dict[str, Any]:
        models = await self._connections[url].served_models()
        # llama.cpp has one model, which answers to any name.
        name = next(iter(models)) if len(models) == 1 else self.endpoint.model
        entry = models.get(str(name), {})
        self._window = window_in(entry) or self._window
        return entry

    def _wire_for(self, request: Request) -> Wire:
        return raw_requests if isinstance(request, raw_requests.RawRequest) else self._wire

    def _body(self, request: Request) -> dict[str, Any]:
        limits = self._wire.OUTPUT_LIMIT_FIELDS
        fields = {
            "model": self.endpoint.model,
            "temperature": self.endpoint.temperature,
            "top_p": self.endpoint.top_p,
            limits[0]: self.endpoint.max_output_tokens,
            **self._wire.DEFAULTS,
            **(self.endpoint.extra_body or {}),
            **self._wire_for(request).write(request),
        }
        body = {key: value for key, value in fields.items() if value is not None}
        if request.max_tokens:
            body[next(filter(body.get, limits), limits[0])] = request.max_tokens
        return body

    async def _fix_for(self, url: str, refusal: Refusal) -> str:
        if refusal.status is None and "certificate" in str(refusal).lower():
            return "If the endpoint has its own certificate authority, set SSL_CERT_FILE."
        if refusal.status is None:
            return "Check that the server is running at that address, and any proxy setting."
        if refusal.status == 402:
            return "Check the key's credit."
        if refusal.status in (401, 403):
            if self._key:
                return f"Check the key in {self.endpoint.api_key_env}."
            return "Put the key in an environment variable, and name it with --api-key-env."
        is_chat = self._wire is chat_api
        if is_chat and re.search(r"v1/responses|responses API", refusal.detail, re.IGNORECASE):
            return "Use --api responses, or for another role, end its base_url in /responses."
        models = await self._connections[url].served_models()
        if models and self.endpoint.model not in models:
            wanted = str(self.endpoint.model)
            return f"It has no model '{wanted}'. {quote(suggest(wanted, models), self._key)}"
        if refusal.status in (400, 422):
            return (
                "Remove the field that it names from the sampling settings or extra_body "
                "(--extra-body). If the server takes no tools, give it a tool-call parser, or "
                "where you can, use --actions reply."
            )
        if not is_chat and refusal.status in (404, 405, 501):
            return "Check the address. If the server has no Responses API, use --api chat."
        if refusal.status == 429 or refusal.status >= 500:
            return "Check the server's log or your quota, and try again."
        return "Check the model's name and the address, which usually ends in /v1."


def _has_token_count(reply: Reply) -> bool:
    return bool(reply.usage and reply.usage.prompt)
