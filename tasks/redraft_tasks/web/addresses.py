"""Keeps `visit` away from this machine and its network."""

import ipaddress
import socket
from collections.abc import Collection
from contextlib import suppress

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from yarl import URL

from redraft_tasks.web.documents import Unavailable

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_PRIVATE = "it is a private or loopback address"


class Forbidden(Unavailable):
    """The address is off limits, so no other fetcher may try it."""


def is_public(host: str) -> bool:
    """Judged from the text alone. A name that passes must still be resolved and checked."""
    host = host.rstrip(".").lower()
    with suppress(OSError, ValueError):  # Such as 127.1, 0x7f000001 and 2130706433.
        host = socket.inet_ntoa(socket.inet_aton(host))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return "." in host and not host.endswith((".localhost", ".local", ".internal"))
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(address) % 2**32) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        if address.is_site_local:
            return False
    return address.is_global and not (address.is_multicast or address.is_reserved)


def is_allowed(url: URL, allowed: Collection[str]) -> bool:
    return bool({url.host, f"{url.host}:{url.port}"} & {host.lower() for host in allowed})


def checked_url(text: str, allowed: Collection[str]) -> URL:
    try:
        url = URL(text.strip()).with_fragment(None)
        if url.scheme not in ("http", "https") or not (url.host and url.raw_host and url.port):
            raise ValueError
    except ValueError:
        raise Forbidden("only http and https addresses can be visited") from None
    if not is_public(url.raw_host) and not is_allowed(url, allowed):
        raise Forbidden(_PRIVATE)
    return url


class PublicResolver(ThreadedResolver):
    """Checks the addresses that are actually connected to, which defeats DNS rebinding."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if not all(is_public(each["host"]) for each in found):
            raise Forbidden(_PRIVATE)
        return found
