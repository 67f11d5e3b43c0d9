"""Reads server-sent events into the body that a plain request would have brought."""

import asyncio
import json
from contextlib import suppress
from typing import Any, Protocol

import aiohttp
import msgspec

from redraft_core.models.http import LARGEST_REPLY_MIB, Refusal, TooLarge, read_whole

_FIRST_LETTERS = b"d", b"e", b":", b"i", b"r"
"""A stream begins with data, event, a comment, id or retry. Its content type is often wrong."""
_decode = msgspec.json.Decoder().decode


class BrokenStream(Refusal):
    def __init__(self, detail: str = "the stream ended before the reply did") -> None:
        super().__init__(200, detail)


class Assembly(Protocol):
    """One reply, put together as it arrives, since its events are many times its size."""

    size: int
    """About how many bytes it holds."""
    is_over: bool
    """Nothing that follows can matter."""
    is_closed: bool
    """The events after the reply's last token, such as its usage, have arrived too."""

    def add_if_usual(self, data: bytes) -> bool:
        """A quicker way for the kind of event that a stream is mostly made of."""

    def add(self, event: Any, length: int) -> None: ...

    def body(self) -> dict[str, Any] | None:
        """None if the reply has not ended."""


class StreamReader:
    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly
        self.was_stream = False
        self._data = b""

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        """A plain answer is returned as it is."""
        piece, size = b"", 0
        while not piece and (raw := await response.content.readany()):
            piece = raw.removeprefix(b"\xef\xbb\xbf").lstrip()  # Spaces keep some lines open.
            if (size := size + len(raw)) > LARGEST_REPLY_MIB * 2**20:
                raise TooLarge
        if not piece.startswith(_FIRST_LETTERS):
            is_whole = response.content.at_eof()
            return piece if is_whole else await read_whole(response, piece)
        self.was_stream = True
        try:
            await self._follow(response.content, piece)
            if (body := self.assembly.body()) is None:
                raise BrokenStream
            try:
                return msgspec.json.encode(body)
            except UnicodeEncodeError:  # Read again, the halves of a character become one.
                return json.dumps(body).encode()
        except aiohttp.ClientError:
            raise BrokenStream from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise BrokenStream("the stream holds an event that cannot be read") from None

    async def _follow(self, content: aiohttp.StreamReader, piece: bytes) -> None:
        assembly, unended = self.assembly, bytearray()
        while piece:
            *lines, rest = piece.split(b"\n")
            if lines and unended:
                lines[0], unended = bytes(unended) + lines[0], bytearray()
            unended += rest
            self._take(lines)
            if assembly.size + len(unended) + len(self._data) > LARGEST_REPLY_MIB * 2**20:
                raise TooLarge
            if assembly.is_over:
                if not content.is_eof():  # Only a connection that was read to its end is reused.
                    with suppress(TimeoutError, aiohttp.ClientError):
                        await asyncio.wait_for(content.wait_eof(), 0.5)
                return
            piece = await content.readany()
        with suppress(ValueError):  # Half an event is an early end like any other.
            self._take([bytes(unended), b""])

    def _take(self, lines: list[bytes]) -> None:
        assembly, data = self.assembly, self._data
        for line in lines:
            if line[:5] == b"data:":
                data += line[5:]
            elif len(line) > 1:
                if line.startswith(b"error:"):  # Older llama.cpp
                    data = b'{"error":%b}' % line[6:]
            elif data and line != b":" and not assembly.is_over:
                try:
                    if not assembly.add_if_usual(data):
                        assembly.add(_decode(data), len(data))
                except (msgspec.DecodeError, UnicodeDecodeError):
                    if data.strip() == b"[DONE]":
                        assembly.is_over = assembly.is_closed = True
                    elif data.strip():
                        assembly.add(json.loads(data.decode(errors="replace")), len(data))
                data = b""
        self._data = data
