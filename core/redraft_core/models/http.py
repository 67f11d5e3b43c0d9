"""HTTP that honours the user's proxy and certificate settings, retries, and quotes no key."""

import ipaddress
import os
import re
import socket
import ssl
import time
import urllib.request
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
import tenacity
from aiohttp.abc import AbstractResolver, AbstractStreamWriter

from redraft_core.base import clock
from redraft_core.base.console import LOG_INTERVAL_SECONDS, notify
from redraft_core.base.errors import UsageError

CONNECT_SECONDS = 5
LONGEST_WAIT_SECONDS = 600
LARGEST_REPLY_MIB = 64
LONGEST_ERROR = 20_000
KEEPALIVE_SECONDS = 30
T = TypeVar("T")
_TRUST_VARIABLES = "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
_backoff = tenacity.wait_exponential(multiplier=0.5, max=60) + tenacity.wait_random(0, 0.5)


class Refusal(Exception):
    """A request that brought no reply. `status` is None if nothing answered."""

    def __init__(
        self, status: int | None, detail: str, wait: float | None = None, whole: str = ""
    ) -> None:
        super().__init__()
        self.status = status
        self.detail = detail
        self.wait = wait
        self.whole = (whole or detail)[:LONGEST_ERROR]
        """The longer text, for classifying the error. It may hold the key, so it is not shown."""

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.detail}" if self.status else self.detail

    @property
    def is_about_credit(self) -> bool:
        """Some services tell of exhausted credit by the words of a 400 or 429 alone."""
        words = "insufficient_quota|not enough credits|credit balance|insufficient (credit|balance)"
        return self.status in (400, 429) and bool(re.search(words, self.detail, re.IGNORECASE))

    @property
    def is_outage(self) -> bool:
        return self.status in (None, 200) or (self.status or 0) >= 500

    @property
    def is_transient(self) -> bool:
        return self.is_outage or (self.status in (408, 409, 429) and not self.is_about_credit)


class HungUp(Refusal):
    """The server closed an open connection without a word."""


class TooLarge(Refusal):
    is_outage = False

    def __init__(self) -> None:
        super().__init__(200, f"the reply is larger than the limit of {LARGEST_REPLY_MIB} MiB")


class SentOnce(aiohttp.BytesPayload):
    """A body that is not kept while its reply is awaited, which would double a case's memory."""

    async def write_with_length(
        self, writer: AbstractStreamWriter, content_length: int | None
    ) -> None:
        await super().write_with_length(writer, content_length)
        self._value, self._consumed = b"", True


def proxy_for(url: str) -> str | None:
    """The proxy for `url`. Loopback never has one: it would mean the proxy's own machine."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    if is_loopback or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and not proxy.startswith(("http://", "https://")):
        raise UsageError("The proxy must be an http or https address. Check HTTPS_PROXY.")
    return proxy


@lru_cache
def _trusted_certificates(*named: tuple[str, str]) -> ssl.SSLContext:
    """`named` are variables with their values. Each bundle takes 30 ms, and is read once."""
    context, read = ssl.create_default_context(), set()
    for variable, path in named:
        is_default = variable == "SSL_CERT_FILE" and context.cert_store_stats()["x509"]
        if not (is_default or variable == "SSL_CERT_DIR" or path in read):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise UsageError(f"{variable} names no certificate file: {error}.") from None
        read.add(path)
    return context


def _kept_alive(address: tuple[Any, ...]) -> socket.socket:
    """Routers forget a silent connection, and a peer that has vanished would never be noticed."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEPALIVE_SECONDS)
    return made


def open_session(
    url: str | None = None, resolver: AbstractResolver | None = None
) -> aiohttp.ClientSession:
    """A session for the host of `url`. Without one, each request must name its own proxy."""
    # Not trust_env: it looks the proxy up for every request, and sends ~/.netrc passwords.
    proxy = proxy_for(url) if url else None
    named = [(name, path) for name in _TRUST_VARIABLES if (path := os.environ.get(name))]
    is_plain = url and not url.startswith("https")
    trust = _trusted_certificates(*named) if named and not is_plain else True
    connector = aiohttp.TCPConnector(
        limit=0, ssl=trust, resolver=resolver, socket_factory=_kept_alive
    )
    jar = aiohttp.DummyCookieJar()
    return aiohttp.ClientSession(connector=connector, proxy=proxy, cookie_jar=jar)


def quote(said: str | bytes, key: str = "", length: int = 400) -> str:
    """A server's words: on one line, short, and without the key that some echo."""
    text = said if isinstance(said, str) else said.decode(errors="replace")
    return " ".join((text.replace(key, "[key]") if key else text).split())[:length]


def refusal_for(error: Exception, key: str = "") -> Refusal:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its text holds the proxy's password.
        return Refusal(None, f"the proxy answered {error.status}")
    was_open = type(error) in (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError)
    return (HungUp if was_open else Refusal)(None, quote(str(error), key) or "no reply in time")


async def read_whole(response: aiohttp.ClientResponse, start: bytes = b"") -> bytes:
    pieces, size = [start], len(start)
    async for piece in response.content.iter_any():
        pieces.append(piece)
        if (size := size + len(piece)) > LARGEST_REPLY_MIB * 2**20:
            raise TooLarge
    return b"".join(pieces)


async def send(
    session: aiohttp.ClientSession,
    url: Any,
    seconds: float,
    key: str,
    read: Callable[[aiohttp.ClientResponse], Awaitable[bytes]] = read_whole,
    **options: Any,
) -> bytes:
    """The body of a 200, or a Refusal. It is a POST if there is something to send."""
    method = "POST" if options.keys() & {"data", "json"} else "GET"
    try:
        async with session.request(
            method, url, timeout=_timeout(seconds), allow_redirects=False, **options
        ) as response:
            raw = await (read if response.status == 200 else read_whole)(response)
    except TimeoutError as error:
        raise Refusal(None, quote(str(error), key) or f"no reply in {seconds:g} s") from None
    except aiohttp.ClientError as error:
        raise refusal_for(error, key) from None
    if response.status == 200:
        return raw
    wait = _retry_after(response.headers.get("Retry-After"))
    raise Refusal(response.status, quote(raw, key), wait, quote(raw, key, LONGEST_ERROR))


@lru_cache
def _timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)


class Retrier:
    """Repeats requests to one service through an outage, which a case's clock does not count."""

    def __init__(self, name: str, retries: int) -> None:
        self._name = name
        self._retries = retries
        self._quiet_until = 0.0

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        began = latest = time.monotonic()
        try:
            return await request()  # Outside tenacity, which would cost every call a tenth more.
        except Refusal as refusal:
            first = [refusal]
        try:
            async for attempt in retrying(self._retries).copy(before_sleep=self._announce):
                with attempt:
                    if first:
                        raise first.pop()
                    latest = time.monotonic()
                    result = await request()
        finally:
            clock.refund(latest - began)
        return result

    def _announce(self, state: tenacity.RetryCallState) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + LOG_INTERVAL_SECONDS
            cause = state.outcome and state.outcome.exception()
            notify(f"Retrying in {state.upcoming_sleep:.0f} s: {self._name}: {cause}")


def read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UsageError(f"The variable {variable} holds no key. Set it in .env or the shell.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"The key in {variable} has a line break or an odd character in it. Copy the key again."
        )
    return key


def retrying(retries: int, only: Sequence[int | None] | None = None) -> tenacity.AsyncRetrying:
    def is_worth_it(error: BaseException) -> bool:
        if not isinstance(error, Refusal):
            return False
        if only is None:
            return error.is_transient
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
