"""A model behind an OpenAI-compatible chat endpoint."""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self

import aiohttp
import msgspec
import tenacity

from redraft_core import clock
from redraft_core.console import LOG_INTERVAL_SECONDS, say
from redraft_core.errors import Failure, UsageError, suggest
from redraft_core.http import open_session
from redraft_core.messages import Message, Tool, from_openai
from redraft_core.protocols import ContextOverflow, Origin, Reply, Request, Usage
from redraft_core.settings import Endpoint

CHECK_SECONDS = 60
CONNECT_SECONDS = 5
LONGEST_WAIT_SECONDS = 600
ALLOWANCE_FIELDS = ("max_tokens", "max_completion_tokens")
OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|maximum model length|prompt is too long"
    r"|model takes at most|input token count.*exceeds|input (is )?too long",
    re.IGNORECASE,
)
_backoff = tenacity.wait_exponential(multiplier=0.5, max=60) + tenacity.wait_random(0, 0.5)


class _Refusal(Exception):
    """A request that brought no reply. `status` is None if nothing answered."""

    def __init__(self, status: int | None, detail: str, wait: float | None = None) -> None:
        super().__init__(f"HTTP {status}: {detail}" if status else detail)
        self.status = status
        self.wait = wait

    @property
    def may_pass(self) -> bool:
        return self.status in (None, 200, 408, 409, 429) or (self.status or 0) >= 500


class ChatClient:
    def __init__(self, endpoint: Endpoint) -> None:
        if not endpoint.model or not endpoint.base_url:
            missing = "--base-url" if endpoint.model else "--model"
            raise UsageError(f"No endpoint to ask: {missing} is not set.")
        self.endpoint = endpoint
        self._url = endpoint.base_url
        self._key = _read_key(endpoint.api_key_env)
        self._quiet_until = 0.0
        self._headers = {"Content-Type": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"

    async def __aenter__(self) -> Self:
        self._session = open_session(self._url)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def answer(self, request: Request) -> Reply:
        body = self._body(request)
        attempts: list[float] = []
        retrying = _retrying(self.endpoint.retries).copy(
            before=lambda _: attempts.append(time.monotonic()), before_sleep=self._announce_retry
        )
        try:
            try:
                return await retrying(self._post, body, self.endpoint.timeout)
            except ContextOverflow:
                # Without an allowance the server grants what is left of its window.
                shorter = {key: body[key] for key in body if key not in ALLOWANCE_FIELDS}
                if len(shorter) == len(body):
                    raise
                return await retrying(self._post, shorter, self.endpoint.timeout)
        except _Refusal as refusal:
            if refusal.status in (401, 402):  # Every other case would fail the same way.
                raise UsageError(
                    f"{self._url}: {str(refusal).rstrip('.')}. "
                    "Check the key and its credit. The same command resumes."
                ) from None
            raise Failure("endpoint", str(refusal)) from None
        finally:
            clock.excuse(attempts[-1] - attempts[0])

    async def check(self, tools: Sequence[Tool] = ()) -> Reply:
        """Send one request with a run's fields, so that a mistake shows before any work."""
        body = self._body(Request([Message("user", "Reply with the word OK.")], tools))
        retrying = _retrying(min(2, self.endpoint.retries), only=(429, 500, 502, 503, 504))
        try:
            return await retrying(self._post, body, min(CHECK_SECONDS, self.endpoint.timeout))
        except ContextOverflow as overflow:
            raise UsageError(f"{self._url}: {overflow} Lower max_output_tokens.") from None
        except _Refusal as refusal:
            fix = await self._fix_for(refusal)
            raise UsageError(f"{self._url}: {str(refusal).rstrip('.')}. {fix}") from None

    async def origin(self) -> Origin | None:
        """What `redraft serve` says of the model. Other servers say nothing."""
        entry = (await self._served_models()).get(str(self.endpoint.model), {})
        with suppress(msgspec.ValidationError):
            return msgspec.convert(entry.get("redraft"), Origin)
        return None

    def _announce_retry(self, state: tenacity.RetryCallState) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + LOG_INTERVAL_SECONDS
            cause = state.outcome and state.outcome.exception()
            say(f"Retrying in {state.upcoming_sleep:.0f} s: {self._url}: {cause}")

    def _body(self, request: Request) -> dict[str, Any]:
        fields = {
            "model": self.endpoint.model,
            "temperature": self.endpoint.temperature,
            "top_p": self.endpoint.top_p,
            "max_tokens": self.endpoint.max_output_tokens,
            **(self.endpoint.extra_body or {}),
            "tools": [tool.to_openai() for tool in request.tools] or None,
            "messages": [message.to_openai() for message in request.messages],
        }
        return {key: value for key, value in fields.items() if value is not None}

    async def _post(self, body: dict[str, Any], seconds: float) -> Reply:
        try:
            async with self._session.post(
                f"{self._url}/chat/completions",
                data=msgspec.json.encode(body),
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                raw = await response.read()
        except aiohttp.ClientHttpProxyError as error:  # Its text holds the proxy's password.
            raise _Refusal(None, f"the proxy answered {error.status}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Refusal(None, self._quote(str(error)) or f"no reply in {seconds:g} s") from None
        if response.status == 200:
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                return _reply(_decode(raw), body)
        detail = self._quote(raw.decode(errors="replace"))
        if response.status in (400, 413, 422) and OVERFLOW.search(detail):
            raise ContextOverflow(detail)
        if response.status == 200:
            detail = f"not a chat completion: {detail}"
        raise _Refusal(response.status, detail, _retry_after(response.headers.get("Retry-After")))

    def _quote(self, text: str) -> str:
        """A server's words: on one line, short, and without the key that some echo."""
        text = text.replace(self._key, "[key]") if self._key else text
        return " ".join(text.split())[:400]

    async def _fix_for(self, refusal: _Refusal) -> str:
        if refusal.status is None and "certificate" in str(refusal).lower():
            return "If the endpoint has its own certificate authority, set SSL_CERT_FILE."
        if refusal.status is None:
            return "Check base_url and any proxy setting, and that the server is running."
        if refusal.status in (401, 403):
            if self._key:
                return f"Check the key in {self.endpoint.api_key_env}."
            return "Put the key in an environment variable, and name it with --api-key-env."
        models = await self._served_models()
        if models and self.endpoint.model not in models:
            wanted = str(self.endpoint.model)
            return f"It has no model '{wanted}'. {self._quote(suggest(wanted, models))}"
        if refusal.status in (400, 422):
            return (
                "Remove the field that it names from the sampling settings or extra_body; "
                "if it takes no tools, use --actions reply."
            )
        if refusal.status == 429 or refusal.status >= 500:
            return "Check the server's log or your quota, and try again."
        return "Check the model's name and base_url, which usually ends in /v1."

    async def _served_models(self) -> dict[str, dict[str, Any]]:
        try:
            async with self._session.get(
                f"{self._url}/models",
                headers=self._headers,
                timeout=aiohttp.ClientTimeout(total=CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                return {str(model["id"]): model for model in (await response.json())["data"]}
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            return {}


def _read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UsageError(f"The variable {variable} holds no key. Set it in .env or the shell.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"The key in {variable} has a line break or an odd character in it.")
    return key


def _retrying(retries: int, only: Sequence[int] | None = None) -> tenacity.AsyncRetrying:
    def is_worth_it(error: BaseException) -> bool:
        if not isinstance(error, _Refusal):
            return False
        if only is None:
            return error.may_pass
        return error.status in only and (error.wait or 0) <= CONNECT_SECONDS

    def wait(state: tenacity.RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
        return _backoff(state) if asked is None else min(float(asked), LONGEST_WAIT_SECONDS)

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(is_worth_it),
        stop=tenacity.stop_after_attempt(retries + 1),
        wait=wait,
        reraise=True,
    )


def _retry_after(header: str | None) -> float | None:
    if header is None:
        return None
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None


def _decode(raw: bytes) -> Any:
    try:
        return msgspec.json.decode(raw)
    except ValueError:  # A model can emit half a character, which no later request could carry.
        text = json.dumps(json.loads(raw.decode(errors="replace")), ensure_ascii=False)
        return msgspec.json.decode(text.encode(errors="replace"))


def _reply(completion: dict[str, Any], body: dict[str, Any]) -> Reply:
    choice = completion["choices"][0]
    if choice.get("finish_reason") in ("error", "abort"):
        raise ValueError("the server gave up")
    if choice.get("finish_reason") == "content_filter":
        raise Failure("endpoint", "its content filter withheld the reply")
    message = from_openai({**choice["message"], "role": "assistant"})
    counts, usage = completion.get("usage") or {}, None
    if counts.get("prompt_tokens") is not None and counts.get("completion_tokens") is not None:
        usage = Usage(
            int(counts["prompt_tokens"]),
            int(counts["completion_tokens"]),
            int((counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            int((counts.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0),
        )
    # Some servers report a call that was cut at the allowance as complete.
    allowances = [body[field] for field in ALLOWANCE_FIELDS if field in body]
    spent = bool(usage and allowances and usage.completion >= min(allowances))
    return Reply(message, usage, cut_off=spent or choice.get("finish_reason") == "length")
