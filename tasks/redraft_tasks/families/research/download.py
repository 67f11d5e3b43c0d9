"""Fetches a benchmark's file."""

import asyncio
import os
import re
from pathlib import Path

import aiohttp

from redraft_core.base.console import progress
from redraft_core.base.errors import Failure, UsageError
from redraft_core.base.files import FORMAT, claim, read_derived, write_json
from redraft_core.models.http import open_session, proxy_for, read_key, refusal_for
from redraft_core.sandbox.base import MIB
from redraft_tasks.families.research.sets import (
    BENCHMARKS,
    RECEIPT,
    DownloadSource,
    counted_rows,
    is_intact,
    require_research_extra,
    sha256_of,
)

LARGEST_MIB = 4096


def download(
    name: str, folder: Path, source: str | None, revision: str, force: bool
) -> DownloadSource:
    """The file stays as it is published, and takes its place only once it reads correctly."""
    require_research_extra()
    benchmark = BENCHMARKS[name]
    if source and re.match(r"\w+://[^/]*@", source):
        raise UsageError("--source must hold no login. For a hub, set HF_ENDPOINT and HF_TOKEN.")
    url, file = source or benchmark.url(revision), benchmark.file.rpartition("/")[2]
    with claim(folder):
        receipt = read_derived(folder / RECEIPT, DownloadSource, "The file is fetched again.")
        if receipt and not force:
            # A query may choose the file, but is never stored, so it cannot be compared.
            is_same = (receipt.revision, receipt.source) == (revision, url)
            if is_same and is_intact(folder, receipt):
                return receipt
        partial = folder / f".partial-{file}"
        try:
            commit = asyncio.run(_fetch(url, partial, None if source else benchmark.repository))
            count = len(counted_rows(name, partial))
        except UsageError as error:
            raise UsageError(str(error).replace(str(partial), f"The download of {name}")) from None
        else:
            partial.replace(folder / file)
        finally:
            partial.unlink(missing_ok=True)
        facts = {"file": file, "source": _shown(url), "sha256": sha256_of(folder / file)}
        receipt = DownloadSource(
            revision=revision, commit=commit, questions=count, format=FORMAT, **facts
        )
        write_json(folder / RECEIPT, receipt)
        return receipt


def _shown(url: str) -> str:
    """A query may hold a key."""
    return url.partition("?")[0]


async def _fetch(url: str, path: Path, repository: str | None) -> str | None:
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
                raise UsageError(f"{_shown(url)} does not exist. Check --revision and --source.")
            if response.status != 200:
                raise Failure("download", f"{_shown(url)} answered {response.status}")
            total = (response.content_length or 0) // MIB
            with path.open("wb") as file, progress("MiB", total) as advance:
                async for chunk in response.content.iter_chunked(MIB):
                    if max(total, file.tell() // MIB) > LARGEST_MIB:
                        raise UsageError(f"{_shown(url)} is larger than {LARGEST_MIB} MiB.")
                    if file.tell() // MIB < (file.tell() + len(chunk)) // MIB:
                        advance()
                    file.write(chunk)
            return (*response.history, response)[0].headers.get("X-Repo-Commit")
    except (aiohttp.ClientError, TimeoutError) as error:
        said = re.sub(r"\?[^\s'\"]+", "", str(refusal_for(error, token)))
        raise Failure("download", f"{_shown(url)}: {said}") from None
