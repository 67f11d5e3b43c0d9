"""Removes secrets, and the paths of the machine that a run was made on."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.chat.messages import Message, ToolCall

SECRET = "[secret]"
SHORTEST_MATCH = 5
_START = r"(?<![\w/~.-])"


def _looks_random(text: str) -> bool:
    """Unlike a name or a number in code, a key keeps changing between digits and letter cases."""
    text = text[:500]
    if re.fullmatch(r"(?i)(0x[\da-f]{1,16}|[\d.+-]+)[ul]*", text):
        return False
    if re.search(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{24}|^[\da-f-]{16,}$", text):
        return True
    changes = re.findall(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])", text)
    return 4 * len(changes) >= len(text)


@dataclass(frozen=True, eq=False)
class _Rule:
    """Replaces the group that ends the pattern. It runs only on text that has one of the hints."""

    hints: tuple[str, ...]
    pattern: re.Pattern[str]
    replacement: str = SECRET
    applies: Callable[[str], bool] = bool


def _rule(hints: str, pattern: str, *others: Any, **options: Any) -> _Rule:
    return _Rule(tuple(hints.split()), re.compile(pattern), *others, **options)


_SECRETS = (
    _rule(
        "private",
        r"(-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,40}-----(?:\s|\\n)*"
        r"(?:(?:[\w+/=]{16,}|[\w-]+: \S+)(?:\s|\\n)*)++"
        r"(?:[\w+/=\s\\]{0,80}-----END [A-Z ]*-----)?)",
    ),
    _rule("sk- pplx- xai-", r"(?<![\w-])((?:sk-(?!learn)|pplx-|xai-)[\w-]{16,})"),
    _rule("sk_", r"\b((?:sk_live_|sk_test_|gsk_)[A-Za-z\d]{16,})"),
    _rule("hf_ jina_ kgat_ npm_", r"\b((?:hf|jina|KGAT|npm)_[A-Za-z\d]{28}[\w-]*)"),
    _rule("ghp_ gho_ ghs_ ghu_ _pat_ glpat-", r"\b((?:gh[posu]_|github_pat_|glpat-)[\w-]{20,})"),
    _rule("akia asia aiza xox", r"\b(A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{30,}|xox[a-z]-[\w-]{10,})"),
    _rule("eyj", r"(?<![\w-])(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
    _rule("bearer", r"(?i)\bbearer (?=[\w.+/=-]*\d)([\w.+/=-]{12,})"),
    _rule("authorization", r"(?i)authorization['\"]?: ['\"]?(?:basic|token) ([\w+/=-]{8,})"),
    _rule("://", r"://[^\s/:@]{0,100}:([^\s/@]{1,200})(?=@)"),
    _rule(
        "key token secret passw login",
        r"(?i)(?:key|token|secret|passw|login)\w{0,12}['\"]?\]?(?:: str)?[ :=]{1,9}['\"]?"
        r"([\w+/-]{16,}+={0,2})(?![(\[]|\.\w)",
        applies=_looks_random,
    ),
    _rule("api_key=", r"API_KEY=['\"]?([\w+/-]{8,}+)(?![(\[.])"),
    _rule("passw", r"(?:PASSWORD=|(?i:passw(?:or)?d)['\"]?\s?[:=]\s?['\"])([^\s'\"$\[{]{6,})"),
)
_PYTHON = _rule(
    "/python3",
    rf"{_START}(?!/workspace/|/tmp/|/usr/)((?:/[^\s/'\":]+){{2,20}}?)(?=/(?:lib|lib64|bin)/python3)",
    "/usr",
)
_PATHS = (
    _rule("/home/ /users/", r"(?:file://|(?<![\w/.-]))(/(?:home|Users)/[\w.-]+)", "/home/user"),
    _rule("\\users\\", r"[A-Z]:\\+Users\\+([\w.-]+)", "user"),
    _rule("/redraft-", rf"{_START}((?:/[\w.-]+){{1,20}}/redraft-\w{{8}})\b", "/tmp/scratch"),
)
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)S?$", re.IGNORECASE)


class Scrubber:
    def __init__(self, folders: Iterable[Path], key_variables: Iterable[str | None]) -> None:
        found = {name: value.strip() for name, value in os.environ.items()}
        keys = {found[name] for name in key_variables if name in found}
        # Not the ordinary word in SORT_KEY, which would be removed wherever it stands.
        others = (value for name, value in found.items() if _SECRET_NAME.search(name))
        keys |= {value for value in others if len(value) >= 16 or _looks_random(value)}
        keys = {key for key in keys if len(key) >= 8}
        own = {Path.cwd(), Path(sys.prefix), *(folder.absolute() for folder in folders)}
        # A folder such as /data or /workspace says nothing of a machine, and the sandbox has them.
        places = {str(p) for p in own if len(p.parts) > 2 and not p.is_relative_to("/usr")}
        places |= {str(Path.home())} - {"/", "/workspace", "/tmp"}
        rules = [
            *(_exactly(key, "({})", SECRET) for key in _long_first(keys)),
            *(*_SECRETS, _PYTHON),
            *(_exactly(place, _START + r"({})(?![\w-])", "/host") for place in _long_first(places)),
            *_PATHS,
        ]
        self._hints = [(hint, rule) for rule in rules for hint in rule.hints]
        self.secrets = self.paths = 0

    def message(self, message: Message) -> Message:
        content, reasoning = self.text(message.content), self.text(message.reasoning)
        calls = tuple(map(self._call, message.tool_calls))
        return structs.replace(message, content=content, reasoning=reasoning, tool_calls=calls)

    def text(self, text: str) -> str:
        if len(text) < SHORTEST_MATCH:
            return text
        lowered = text.lower()
        for rule in dict.fromkeys([rule for hint, rule in self._hints if hint in lowered]):
            text = rule.pattern.sub(partial(self._replace, rule), text)
        return text

    def value(self, value: Any) -> Any:
        """Any JSON."""
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        return self.text(value) if isinstance(value, str) else value

    def _call(self, call: ToolCall) -> ToolCall:
        # In JSON's own spelling, a quote or a line break would hide where a key begins.
        if (given := call.parsed()) is None:  # No row holds these, but a reviewer is shown them.
            unescaped = re.sub(r"\\(?:[nrt]|u[\da-fA-F]{4})", " ", call.arguments)
            return structs.replace(call, arguments=self.text(unescaped.replace('\\"', '"')))
        if (clean := self.value(given)) == given:
            return call
        return structs.replace(call, arguments=json.dumps(clean, ensure_ascii=False))

    def _replace(self, rule: _Rule, match: re.Match[str]) -> str:
        if match[1] == rule.replacement or not rule.applies(match[1]):
            return match[0]
        self.secrets += rule.replacement == SECRET
        self.paths += rule.replacement != SECRET
        return match[0][: match.start(1) - match.start()] + rule.replacement


def _exactly(text: str, pattern: str, replacement: str) -> _Rule:
    return _Rule((text.lower(),), re.compile(pattern.format(re.escape(text))), replacement)


def _long_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))
