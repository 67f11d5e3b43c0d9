"""HTTP sessions that honour the user's proxy and certificate settings."""

import ipaddress
import os
import ssl
import urllib.request
from urllib.parse import urlsplit

import aiohttp

from redraft_core.errors import UsageError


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


def _trusted_certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(path)
            except OSError as error:
                raise UsageError(f"{variable} names no certificate file: {error}.") from None
    return context


def open_session(url: str) -> aiohttp.ClientSession:
    """A session for requests to the host of `url`."""
    # Not trust_env: it looks the proxy up for every request, and sends ~/.netrc passwords.
    proxy = proxy_for(url)
    trust = _trusted_certificates() if url.startswith("https") else True
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=trust), proxy=proxy)
