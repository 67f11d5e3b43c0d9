"""Reads the changes in the reply of a model that has no tools, and makes them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from redraft_core.chat.code_blocks import Block, find_program, read_blocks
from redraft_core.loop.task import BadCall
from redraft_tasks.families.repository.files import kinds
from redraft_tasks.families.repository.files.git import Git, GitError
from redraft_tasks.families.repository.prompts import PROMPTS

LONG_FILE_LINES = 60
_DIFF = re.compile(r"(?m)^(diff --git |--- \S.*\n\+\+\+ \S)")
_EDIT = re.compile(r"(?ms)^<{5,} SEARCH *\n(.*?)^={5,} *\n(.*?)^>{5,} REPLACE")
_DELETE = re.compile(r"(?m)^DELETE:? +`?([^`\n]+?)`? *$")
_NAME = r"[\w./-]*\w\.[A-Za-z]\w*|[\w./-]*Makefile"
_COMMANDS_AND_LOGS = {"bash", "sh", "shell", "console", "output", "text", "log"}


def make_changes(reply: str, folder: Path, git: Git, only: str | None) -> bool:
    """Tells whether there were any. `only` is the file that a block without a name must mean."""
    if "```" not in reply:  # Edits have marks of their own, so models often leave the fence out.
        reply = _EDIT.sub(lambda edit: f"```\n{edit[0]}\n```", reply)
    blocks, unclosed = read_blocks(reply)
    if unclosed:
        raise BadCall(PROMPTS("unclosed"))
    deleted = _DELETE.findall(reply)
    is_done = [_follow(block, folder, git, only) for block in blocks]
    for name in deleted:
        _path(folder, name).unlink(missing_ok=True)
    if any(is_done) or deleted:
        return True
    program = find_program(reply, kinds.suffix_of(only or ""))
    if program and not only:
        raise BadCall(PROMPTS("no_name"))
    if program and only:
        if _read(_path(folder, only)).count("\n") > LONG_FILE_LINES + 2 * program.count("\n"):
            raise BadCall(PROMPTS("fragment", name=only))
        _write(_path(folder, only), program.rstrip("\n") + "\n")
    return bool(program)


def _follow(block: Block, folder: Path, git: Git, only: str | None) -> bool:
    text, name = f"{block.code}\n", _name_of(block, folder)
    is_diff = not (name or "").endswith((".diff", ".patch")) and (
        block.label in ("diff", "patch") or text.startswith("@@ ") or _DIFF.search(text)
    )
    if is_diff and _DIFF.search(text):
        _apply(text, folder, git)
    elif (edits := _EDIT.findall(text)) or is_diff:
        if not (name := name or only):
            raise BadCall(PROMPTS("no_name"))
        for old, new in edits or _hunks(text):
            _replace(_path(folder, name), name, old, new)
    elif "<<<<< SEARCH" in text:
        raise BadCall(PROMPTS("bad_edit"))
    elif name and (block.label not in _COMMANDS_AND_LOGS or not name.endswith(".py")):
        _write(_path(folder, name), text)
    else:
        return False
    return True


def _hunks(diff: str) -> Iterator[tuple[str, str]]:
    """Of a diff without the names of its files, the lines before and after."""
    for hunk in filter(str.strip, re.split(r"(?m)^@@.*\n", diff)):
        lines = [line if line.strip() else " \n" for line in hunk.splitlines(keepends=True)]
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        yield old, new


def _name_of(block: Block, folder: Path) -> str | None:
    """From the line above the block, or else from a comment in its first line."""
    first = block.code.partition("\n")[0]
    for line in (block.heading, first if re.match(r"#|//|/\*|\S+$", first) else ""):
        names = re.findall(_NAME, line[:300])
        known = {name for name in names if len(name) < 255 and (folder / name).is_file()}
        words = set(re.findall(r"[\w./-]+", line.lower())) - {"file", "filename", "new", "//", "/"}
        if len(names) == len(words) == 1 and (known or kinds.is_code(names[0]) or ":" not in line):
            return str(names[0])
        if len(known) == 1 and line is block.heading and line.endswith((":", ":**")):
            return str(known.pop())
    return None


def _path(folder: Path, name: str) -> Path:
    """These files are written outside the sandbox, so no link may lie on the way."""
    path = folder.resolve() / name
    is_plain = len(name) < 255 and "\0" not in name and ".." not in PurePosixPath(name).parts
    if not is_plain or name.startswith("/") or path.resolve() != path or path.is_dir():
        raise BadCall(PROMPTS("bad_path", name=name[:200]))
    if any(parent.is_file() for parent in path.parents):
        raise BadCall(PROMPTS("bad_path", name=name[:200]))
    return path


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def _write(path: Path, text: str) -> None:
    """With the line ends that the file had."""
    text = text.replace("\n", "\r\n") if "\r\n" in _read(path) else text
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(errors="surrogateescape"))


def _replace(path: Path, name: str, old: str, new: str) -> None:
    text = _read(path).replace("\r\n", "\n")
    text += "\n" if text and not text.endswith("\n") else ""
    if (count := f"\n{text}".count(f"\n{old}") if old else int(not text)) != 1:
        raise BadCall(PROMPTS("not_found", name=name, count=count))
    _write(path, f"\n{text}".replace(f"\n{old}", f"\n{new}", 1)[1:])


def _apply(diff: str, folder: Path, git: Git) -> None:
    has_prefixes = re.search(r"(?m)^(--- a/|\+\+\+ b/|diff --git a/)", diff)
    # Models miscount the lines of a hunk.
    options = "--recount", "--unidiff-zero", *(() if has_prefixes else ("-p0",))
    old_names = re.findall(rf"(?m)^--- {'a/' if has_prefixes else ''}([^\t\n]+)", diff)
    paths = [_path(folder, name) for name in old_names if name != os.devnull]
    with_crlf = [path for path in paths if "\r\n" in _read(path)]
    for path in with_crlf:  # The model was shown Unix line ends.
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    try:
        git.apply(diff, folder, "", *options)
    except GitError as error:
        raise BadCall(PROMPTS("bad_diff", error=str(error)[:600])) from None
    for path in with_crlf:
        if path.is_file() and path.resolve() == path:
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
