"""Finds the program among a reply's fenced code blocks."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterable
from typing import NamedTuple

# At the start of a line, or with a language after a sentence.
_OPENING_FENCE = re.compile(r"(`{3,}+|~{3,}+)\s*+([\w+]*+)[^`]*|[^`]*+(`{3,}+)([\w+]+)")
_SHELLS = "sh", "bash", "shell", "zsh"
_LABELS = {
    ".py": ("python", "py", "python3"),
    ".cpp": ("cpp", "c++", "cc", "cxx", "c"),
    ".sh": _SHELLS,
    ".js": ("javascript", "js"),
    ".ts": ("typescript", "ts"),
    ".rs": ("rust", "rs"),
    ".rb": ("ruby", "rb"),
    ".jl": ("julia", "jl"),
    ".yml": ("yaml", "yml"),
    ".txt": ("text", "txt", "plaintext"),
    ".md": ("markdown", "md"),
}
"""By a file's suffix, which is otherwise the label itself."""
_COMMANDS_AND_LOGS = (
    *_SHELLS,
    "console",
    "terminal",
    "cmd",
    "powershell",
    "pycon",
    "log",
    "output",
)
_SAMPLES = "text", "txt", "plain", "plaintext", "input", "csv", "tsv", "json", "diff"
_COMMAND = re.compile(r"\s*+(\$ |>>> |\./|(python3?|pip3?|g\+\+|gcc|bash|sh) [\w./-])")


class _Block(NamedTuple):
    label: str
    code: str


def find_program(
    text: str, suffix: str = "", mark: str = "", cut_off: bool = False, seen: Iterable[str] = ()
) -> str | None:
    """The last of the blocks that look most like a file with `suffix` that matches `mark`.

    None if the program did not end. In a reply that was `cut_off`, code from the texts that the
    model has `seen` is only a quotation on the way to it.
    """
    labels = _LABELS.get(suffix.lower(), (suffix.lower()[1:],)) if suffix else ()
    asides = {*_COMMANDS_AND_LOGS, *(_SAMPLES if suffix else ())} - {*labels}

    def is_aside(block: _Block) -> bool:
        is_command = not block.label and suffix != ".sh" and _COMMAND.match(block.code)
        return block.label in asides or bool(is_command)

    def likeness(block: _Block) -> tuple[bool, bool, bool]:
        is_marked = bool(mark and re.search(mark, block.code))
        is_its_language = block.label in labels or (
            not block.label and (_is_python(block.code) if suffix == ".py" else is_marked)
        )
        return not is_aside(block), is_its_language, is_marked

    blocks, unclosed = _blocks(text)
    best = max(reversed([b for b in blocks if b.code.strip()]), key=likeness, default=None)
    if best is None:
        return None
    if unclosed and (cut_off or unclosed.code.strip()) and not is_aside(unclosed):
        return None
    if cut_off:
        is_partial = is_aside(best) or (mark and not re.search(mark, best.code))
        is_quoted = any(_bare(best.code) in _bare(each) for each in seen)
        if is_partial or is_quoted or (text.rstrip().endswith(":") and not unclosed):
            return None
    return textwrap.dedent(best.code)


def _blocks(text: str) -> tuple[list[_Block], _Block | None]:
    """The closed ones, and the one that was left open."""
    blocks, fence, label = [], "", ""
    lines: list[str] = []
    for line in text.replace("\r\n", "\n").split("\n"):
        bare = line.strip()
        if not fence:
            if opening := _OPENING_FENCE.fullmatch(bare):
                fence, label, lines = opening[1] or opening[3], opening[2] or opening[4] or "", []
        elif bare.startswith(fence) and not bare.strip(fence[0]):
            blocks.append(_Block(label.lower(), "\n".join(lines)))
            fence = ""
        else:
            lines.append(line)
    if not fence:
        return blocks, None
    # Some models close the block at the end of its last line.
    code, closed, rest = "\n".join([*lines, ""]).rpartition(f"{fence}\n")
    last = _Block(label.lower(), code if closed else rest)
    return ([*blocks, last], None) if closed else (blocks, last)


def _is_python(code: str) -> bool:
    """Output such as `0.93` or `RMSE: 2` would parse too, but does nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(textwrap.dedent(code)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return any(
        not isinstance(node, ast.Expr | ast.AnnAssign) or isinstance(node.value, ast.Call)
        for node in body
    )


def _bare(text: str) -> str:
    return "".join(text.split())
