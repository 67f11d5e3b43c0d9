"""Which files of a folder make a corpus, and the documents in each."""

import filecmp
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text, well_formed
from redraft_core.base.rows import json_rows
from redraft_core.sandbox.base import MIB
from redraft_tasks.web.documents import Unavailable
from redraft_tasks.web.extraction import Extractor, kind_of

LARGEST_MIB = 512
_DOCUMENTS = ".txt", ".md", ".markdown", ".html", ".htm", ".pdf", ".jsonl"
"""Files with these suffixes count toward the checksum even if they turn out to hold no text."""
_KEYS = re.compile(
    r"(?i)id_(rsa|dsa|ecdsa|ed25519).*|.*\.(pem|key|ppk|env|tfstate|tfvars)|kubeconfig|kaggle\.json"
    r"|(.*[-_.])?(secrets?|credentials?|tokens?|service[-_]?account.*)(\.(json|ya?ml|toml|ini|cfg))?"
)
"""Names of files that usually hold keys, which must not reach a model."""


def list_files(folder: Path, left_out: Path | None) -> tuple[dict[str, Path], list[str]]:
    """The readable files by name, and the names of the files that are of no supported kind."""
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        # Links may form a cycle. A run's folder is skipped, since its judge quotes the answers.
        if (real := Path(parent).resolve()) in seen or "run.json" in names:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        holds_runs = any(Path(parent, name, "run.json").exists() for name in folders)
        if holds_runs and "report.json" in names and Path(parent) != folder:
            continue  # The files here are a report on those runs.
        shown = (name for name in names if not (name.startswith(".") or _KEYS.fullmatch(name)))
        found += [Path(parent, name) for name in shown]
    files, others = {}, []
    for path in sorted(found):
        name = _spelled(path.relative_to(folder))
        if not _may_hold_text(path):
            others.append(name)
        elif not (left_out and filecmp.cmp(path, left_out, shallow=False)):
            files[name] = path
    if not files:
        raise UsageError(
            f"The corpus {folder} is no folder with text, HTML, PDF or Word files. Check --corpus."
        )
    return files, others


def _spelled(path: Path) -> str:
    """Bytes that are not UTF-8 are written like %E9, since the name goes into URLs and records."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 255:X}", path.as_posix())


def _may_hold_text(path: Path) -> bool:
    suffix = path.suffix.lower()
    try:
        return path.is_file() and bool(suffix in _DOCUMENTS or kind_of(path, suffix))
    except (Unavailable, OSError):
        return False


async def documents_in(
    name: str, path: Path, extractor: Extractor
) -> AsyncIterator[tuple[str, str, str]]:
    """Each document's address, title and text. Raises Unavailable."""
    if path.suffix.lower() == ".jsonl":
        for number, (place, row) in enumerate(json_rows(path, read_text(path, LARGEST_MIB)), 1):
            fields = {key.lower(): str(value) for key, value in row.items() if value}
            text = fields.get("text") or fields.get("content") or fields.get("contents")
            if text is None and not {"text", "content", "contents"} & set(map(str.lower, row)):
                raise UsageError(f"{path}, {place}: a document needs a `text`.")
            url = fields.get("url") or f"corpus://{name}/{number}"
            parts = url, fields.get("title") or _first_line(text or ""), text or ""
            url, title, text = map(well_formed, parts)
            yield url, title, text
        return
    if path.stat().st_size > LARGEST_MIB * MIB:
        raise UsageError(
            f"{path} is larger than the limit of {LARGEST_MIB} MiB. Split it, or move it out of "
            "the corpus."
        )
    if text := await extractor.file(path):
        yield f"corpus://{name}", _first_line(text), text


def _first_line(text: str) -> str:
    return text.lstrip()[:200].partition("\n")[0].strip("# ")
