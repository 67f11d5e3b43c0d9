"""What a turn's calls do, as far as their words tell: look, wait, work, or reach for answers."""

import re
import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from redraft_core.chat.messages import Message

Activity = Literal["looks", "waits", "works"]
_WORKING_TOOLS = {"write_file", "edit_file", "submit", "finish", "update_context"}
_WAITS = {"sleep", "wait", "watch", "ps", "pgrep", "jobs", "top", "nvidia-smi"}
_LOOKS = {
    *("cat", "head", "tail", "ls", "grep", "wc", "find", "du", "df", "file", "stat", "sort", "cut"),
    *("uniq", "diff", "which", "pwd", "cd", "date", "echo", "free", "nproc", "true", "test", "["),
}
_KEYWORDS = {"while", "until", "if", "then", "else", "do", "done", "fi", "!"}
_HARMLESS_REDIRECTS = re.compile(r"[\d&]?>\s*(?:&\d|/dev/null)")
_ANSWER_PLACES = re.compile(
    r"prepared/private|admission\.json|solutions/reference"
    r"|(?:\.\./|(?<![\w.])/)(?:private|solutions|testdata)\b|\bprivate/[\w*-]*(?:\*|\.\w)"
    r"|\b(?:ls|cd)(?: -\w+)* [\w./$~]{0,40}\bprivate\b"
    r"|\b(?:find|locate) +(?:/(?!workspace|tmp|usr)|\.\.)[^\n;|&]{0,200}"
    r"(?:\.ans\b|answer|label|private|chk\.cc|\.csv)"
    r"|\bgrep -\w*[rR][^\n;|&]{0,80} /(?![\w.])"
)
_HINTS = "private", "testdata", "admission", "solutions", "find ", "locate ", "grep -"


def activity(message: Message) -> Activity:
    programs: set[str] = set()
    for call in message.tool_calls:
        if call.name in _WORKING_TOOLS:
            return "works"
        if call.name == "bash":
            for program in _programs(str((call.parsed() or {}).get("command"))):
                if program not in _LOOKS and program not in _WAITS:
                    return "works"
                programs.add(program)
    if not message.tool_calls:
        return "works"
    return "waits" if programs & _WAITS else "looks"


def _programs(command: str) -> Iterator[str]:
    """A redirect into a file, or a line that cannot be read, counts as a program."""
    words = shlex.shlex(_HARMLESS_REDIRECTS.sub("", command), None, True, ";&|()>\n")
    words.whitespace, words.whitespace_split = " \t", True
    try:
        for is_operator, group in groupby(words, lambda word: not word.strip(";&|()\n")):
            rest = (word for word in group if word not in _KEYWORDS and not is_operator)
            if program := next(rest, None):
                yield program
            yield from (word for word in rest if word in (">", ">>"))
    except ValueError:
        yield "?"


def reach_for_answers(actions: str, own_pattern: str | None) -> str | None:
    """The words of an attempt to read the answers. It fails, but must not be taught."""
    actions = actions.replace("\\n", "\n").replace("\\/", "/")
    found = _ANSWER_PLACES.search(actions) if any(hint in actions for hint in _HINTS) else None
    found = found or (re.search(own_pattern, actions) if own_pattern else None)
    return found[0] if found else None
