"""Reads the changes in the reply of a model that has no tools, and makes them."""

import re
from pathlib import Path, PurePosixPath

from redraft_core.chat.code_blocks import Block, find_program, read_blocks
from redraft_core.loop.task import BadCall
from redraft_tasks.families.repository import kinds
from redraft_tasks.families.repository.git import Git, GitError
from redraft_tasks.families.repository.prompts import PROMPTS

_DIFF = re.compile(r"(?m)^(diff --git |--- \S.*\n\+\+\+ \S)")
_EDIT = re.compile(r"(?ms)^<{5,} SEARCH *\n(.*?)^={5,} *\n(.*?)^>{5,} REPLACE")
_DELETE = re.compile(r"(?m)^DELETE:? +`?([^`\n]+?)`? *$")
_NAME = r"[\w./-]*\w\.[A-Za-z]\w*|[\w./-]*Makefile"
_HEADING = re.compile(rf"(?i)\W*?(?:file(?:name)?:?\W+?)?({_NAME})\W*")
_COMMANDS_AND_LOGS = {"bash", "sh", "shell", "console", "output", "text", "log"}


def make_changes(reply: str, folder: Path, git: Git, only: str | None) -> bool:
    """Tells whether there were any. `only` is the file that a block without a name must mean."""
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
        _write(_path(folder, only), program.rstrip("\n") + "\n")
    return bool(program)


def _follow(block: Block, folder: Path, git: Git, only: str | None) -> bool:
    text, name = f"{block.code}\n", _name_of(block, folder)
    if _DIFF.search(text) and kinds.suffix_of(name or "") not in (".diff", ".patch"):
        _apply(text, folder, git)
    elif edits := _EDIT.findall(text):
        if not (name := name or only):
            raise BadCall(PROMPTS("no_name"))
        for old, new in edits:
            _replace(_path(folder, name), name, old, new)
    elif name and (block.label not in _COMMANDS_AND_LOGS or not name.endswith(".py")):
        _write(_path(folder, name), text)
    else:
        return False
    return True


def _name_of(block: Block, folder: Path) -> str | None:
    """From the line above the block, or from a comment in its first line."""
    first = block.code.partition("\n")[0]
    lines = block.heading, first if re.match(r"#|//|/\*", first) else ""
    for found in filter(None, map(_HEADING.fullmatch, lines)):
        return found[1]
    words = (word.strip("`*:\"'#") for word in block.heading.split())
    known = {w for w in words if w and len(w) < 255 and "\0" not in w and (folder / w).is_file()}
    # In a sentence, the name may be that of a file which the block only quotes a part of.
    is_clear = len(known) == 1 and (_EDIT.search(block.code) or len(block.heading.split()) == 1)
    return known.pop() if is_clear else None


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
    try:
        git.apply(diff, folder, "", *options)
    except GitError as error:
        raise BadCall(PROMPTS("bad_diff", error=str(error)[:600])) from None
