"""Fetches a benchmark's file, and checks later that it has not changed."""

import asyncio
import hashlib
import os
import re
from collections.abc import Callable, Sized
from pathlib import Path

import aiohttp
from msgspec import Struct

from redraft_core.base.console import progress
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import FORMAT, claim, read_derived, read_json, write_json
from redraft_core.models.http import open_session, proxy_for, read_key, refusal_for
from redraft_core.sandbox.base import MIB

SOURCE_FILE = "source.json"
LARGEST_MIB = 4096


class DownloadSource(Struct, kw_only=True):
    format: int = FORMAT
    file: str
    source: str
    revision: str
    commit: str | None
    sha256: str
    questions: int


def downloaded(name: str, folder: Path) -> tuple[Path, str]:
    """The file of an intact download, and its revision."""
    if not (folder / SOURCE_FILE).is_file():
        raise UsageError(
            f"{name} has not been downloaded: {folder} is neither a file nor a download. Run "
            f"`redraft download {name}`, or name a prepared file with --data-path."
        )
    stored = read_json(folder / SOURCE_FILE, DownloadSource)
    if not _is_intact(folder, stored):
        raise UsageError(
            f"{folder / stored.file} has changed. Run `redraft download {name}` again."
        )
    return folder / stored.file, stored.commit or stored.sha256[:16]


def download(
    name: str,
    url: str,
    target: Path,
    repository: str | None,
    revision: str,
    force: bool,
    read: Callable[[Path], Sized],
) -> DownloadSource:
    """The file stays as it is published, and becomes `target` only once `read` accepts it."""
    with claim(folder := target.parent):
        stored = read_derived(folder / SOURCE_FILE, DownloadSource, "The file is fetched again.")
        if stored and not force:
            # A query may choose the file, but is never stored, so it cannot be compared.
            is_same = (stored.revision, stored.source) == (revision, url)
            if is_same and _is_intact(folder, stored):
                return stored
        partial = folder / f".partial-{target.name}"
        try:
            commit = asyncio.run(fetch(url, partial, repository))
            count = len(read(partial))
        except UsageError as error:
            raise UsageError(str(error).replace(str(partial), f"The download of {name}")) from None
        else:
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
        facts = {"file": target.name, "source": _redacted(url), "sha256": _sha256(target)}
        stored = DownloadSource(
            revision=revision, commit=commit, questions=count, format=FORMAT, **facts
        )
        write_json(folder / SOURCE_FILE, stored)
        return stored


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_intact(folder: Path, stored: DownloadSource) -> bool:
    return (folder / stored.file).is_file() and _sha256(folder / stored.file) == stored.sha256


def _redacted(url: str) -> str:
    """Without its query, which may hold a key."""
    return url.partition("?")[0]


async def fetch(url: str, path: Path, repository: str | None = None) -> str | None:
    token = read_key("HF_TOKEN") if repository and os.environ.get("HF_TOKEN") else ""
    # aiohttp drops the token when a redirect leads to another host.
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=120)
    try:
        async with (
            open_session() as session,
            session.get(url, headers=headers, timeout=timeout, proxy=proxy_for(url)) as response,
        ):
            if response.status in (401, 403) and repository:
                raise UsageError(
                    f"{repository} is gated. Accept its terms on Hugging Face, and set HF_TOKEN."
                )
            if response.status == 404:
                raise UsageError(f"{_redacted(url)} does not exist. Check --revision and --source.")
            if response.status != 200:
                raise Failure("download", f"{_redacted(url)} answered {response.status}")
            total = (response.content_length or 0) // MIB
            with path.open("wb") as file, progress("MiB", total) as advance:
                async for chunk in response.content.iter_chunked(MIB):
                    if max(total, file.tell() // MIB) > LARGEST_MIB:
                        raise UsageError(f"{_redacted(url)} is larger than {LARGEST_MIB} MiB.")
                    if file.tell() // MIB < (file.tell() + len(chunk)) // MIB:
                        advance()
                    file.write(chunk)
            return (*response.history, response)[0].headers.get("X-Repo-Commit")
    except (aiohttp.ClientError, TimeoutError) as error:
        said = re.sub(r"\?[^\s'\"]+", "", str(refusal_for(error, token)))
        raise Failure("download", f"{_redacted(url)}: {said}") from None
