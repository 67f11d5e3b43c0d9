"""Fetches a page, directly or through Jina's reader."""

import errno
import os
import re
import uuid
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from socket import AF_UNSPEC

import aiohttp
from yarl import URL

from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.http import Refusal, Retrier, proxy_for, read_key, refusal_for, send
from redraft_core.sandbox.base import MIB
from redraft_tasks.web.addresses import PublicResolver, checked_url, is_allowed
from redraft_tasks.web.documents import Page, Unavailable
from redraft_tasks.web.extraction import Extractor
from redraft_tasks.web.parts import PartAddress, part_of, require_text

SECONDS = 60
MOST_REDIRECTS = 8
LARGEST_BYTES = 50 * MIB
LARGEST_IN_MEMORY = 2**16
# Or an idle connection would stay open to each of thousands of hosts.
_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; Redraft)", "Connection": "close"}
_LOCAL_ERRORS = errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM
_ACCESS_WALL = re.compile(
    r"verify (that )?you are (a )?human|are you a robot|just a moment\.\.\.|access denied"
    r"|(complete|solve) the captcha|enable javascript and cookies|(log|sign) ?in to continue",
    re.IGNORECASE,
)
_JINA_WARNING = re.compile(r"^Warning: (Target URL returned error|.*CAPTCHA)", re.MULTILINE)


def _require_access(page: Page, part: int) -> Page:
    if part == 1 and len(page.text) < 1000 and _ACCESS_WALL.search(page.text):
        raise Unavailable("it shows a captcha or asks to log in")
    return page


def _is_about_the_key(refusal: Refusal) -> bool:
    is_denied = refusal.status == 403 and "api key" in refusal.detail.lower()
    return is_denied or refusal.status in (401, 402)


@dataclass
class Direct:
    guarded: aiohttp.ClientSession
    """It resolves names with PublicResolver."""
    unguarded: aiohttp.ClientSession
    """For proxies and allowed hosts."""
    allowed: Collection[str]
    extractor: Extractor
    spool: Path

    async def fetch(self, url: str) -> Page:
        part = PartAddress.of(url).part
        try:
            for _ in range(MOST_REDIRECTS + 1):
                address = checked_url(url, self.allowed)
                with ExitStack() as stack:
                    async with await self._get(address) as response:
                        if response.status // 100 == 3 and "Location" in response.headers:
                            url = str(address.join(URL(response.headers["Location"])))
                            continue
                        if response.status != 200:
                            raise Unavailable(f"the server answered {response.status}")
                        content = await self._body(response, stack)
                    page = await self.extractor.page(
                        content, response.content_type, url, response.charset, part
                    )
                return _require_access(page, part)
        except aiohttp.ClientHttpProxyError as error:
            if error.status == 407:
                raise UsageError("The proxy refuses its login. Check HTTPS_PROXY.") from None
            raise Unavailable(str(refusal_for(error))) from None
        except aiohttp.ClientProxyConnectionError:
            raise Failure("pages", "the proxy does not answer") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _LOCAL_ERRORS:
                raise Failure("pages", os.strerror(error.errno)) from None
            raise Unavailable(str(refusal_for(error))) from None
        raise Unavailable("it redirects too often")

    async def _get(self, url: URL) -> aiohttp.ClientResponse:
        proxy, is_exempt = proxy_for(str(url)), is_allowed(url, self.allowed)
        if proxy and not is_exempt:
            with suppress(OSError):  # Behind a proxy, this machine may know no outside names.
                await PublicResolver().resolve(str(url.raw_host), family=AF_UNSPEC)
        session = self.unguarded if proxy or is_exempt else self.guarded
        timeout = aiohttp.ClientTimeout(total=SECONDS)
        return await session.get(
            url, headers=_HEADERS, timeout=timeout, allow_redirects=False, proxy=proxy
        )

    async def _body(self, response: aiohttp.ClientResponse, stack: ExitStack) -> bytes | Path:
        """A large body is kept on disk until it is parsed, since thousands may be waiting."""
        path, held, size = self.spool / uuid.uuid4().hex, bytearray(), 0
        stack.callback(path.unlink, missing_ok=True)
        async for chunk in response.content.iter_chunked(LARGEST_IN_MEMORY):
            held += chunk
            size += len(chunk)
            if max(size, response.content_length or 0) > LARGEST_BYTES:
                raise Unavailable(f"it is larger than {LARGEST_BYTES // MIB} MiB")
            if size > LARGEST_IN_MEMORY:
                with path.open("ab") as file:
                    file.write(held)
                held.clear()
        return path if size > LARGEST_IN_MEMORY else bytes(held)


class Jina:
    """Fetches through Jina's reader, and directly where that cannot read a page."""

    def __init__(self, session: aiohttp.ClientSession, direct: Direct, retries: int) -> None:
        self._session = session
        self._direct = direct
        self._url = (os.environ.get("JINA_API_URL") or "https://r.jina.ai").rstrip("/")
        self._key = read_key("JINA_API_KEY") if os.environ.get("JINA_API_KEY") else ""
        self._retrier = Retrier("Jina", retries)

    async def fetch(self, url: str) -> Page:
        address = checked_url(url, self._direct.allowed)
        if is_allowed(address, self._direct.allowed):  # Private hosts are never sent to Jina.
            return await self._direct.fetch(url)
        try:
            raw = await self._retrier.send(partial(self._read, address))
        except Refusal as refusal:
            if _is_about_the_key(refusal):
                raise UsageError(
                    f"Jina: {refusal}. Check JINA_API_KEY and its credit. The same command resumes."
                ) from None
            if refusal.status in (None, 429):
                raise Failure("pages", f"Jina: {refusal}") from None
            raw = b""
        text = raw.decode(errors="replace").strip()
        head, marker, body = text.partition("Markdown Content:")
        if (body.strip() if marker else text) and not _JINA_WARNING.search(head[:2000]):
            source = re.search(r"^URL Source: (\S+)", head[:2000], re.MULTILINE)
            part = PartAddress.of(url).part
            page = require_text(part_of(source[1] if source else url, text, part), part)
            with suppress(Unavailable):
                return _require_access(page, part)
        return await self._direct.fetch(url)

    async def _read(self, address: URL) -> bytes:
        """Empty if the fault lies with this page and not with Jina."""
        # Jina decodes the address once, which would turn `q=R%26D` into `q=R&D`.
        url = URL(f"{self._url}/{str(address).replace('%', '%25')}", encoded=True)
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            return await send(
                self._session, url, SECONDS, self._key, headers=headers, proxy=proxy_for(self._url)
            )
        except Refusal as refusal:
            is_down = refusal.status is None and not refusal.detail.startswith("no reply in")
            if is_down or _is_about_the_key(refusal) or refusal.status in (429, 502, 503):
                raise
            return b""
