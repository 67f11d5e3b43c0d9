"""Removes secrets, and the paths of the machine that a run was made on."""

import json
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.messages import Message, ToolCall

SECRET = "[secret]"
_START = r"(?<![\w/~.-])"


@dataclass(frozen=True, eq=False)
class _Rule:
    """Replaces the group that ends the pattern. It runs only on text that has one of the hints."""

    hints: tuple[str, ...]
    pattern: re.Pattern[str]
    replacement: str = SECRET


def _rule(hints: str, pattern: str, replacement: str = SECRET) -> _Rule:
    return _Rule(tuple(hints.split()), re.compile(pattern), replacement)


_RANDOM = r"(?=[\w+/-]*\d)(?=[\w+/-]*[A-Za-z])"
_SECRETS = (
    _rule("private", r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:END [A-Z ]*KEY[A-Z ]*-----|\Z))"),
    _rule("sk- sk_ pplx- xai-", rf"\b((?:sk[-_]|gsk_|pplx-|xai-){_RANDOM}[\w-]{{16,}})"),
    _rule(
        "hf_ jina_ kgat_ npm_", r"\b((?:hf|jina|KGAT|npm)_(?=[a-z]*[A-Z\d])[A-Za-z\d]{28}[\w-]*)"
    ),
    _rule("ghp_ gho_ ghs_ ghu_ _pat_ glpat-", r"\b((?:gh[posu]_|github_pat_|glpat-)[\w-]{20,})"),
    _rule("akia asia aiza xox", r"\b(A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{30,}|xox[a-z]-[\w-]{10,})"),
    _rule("eyj", r"\b(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
    _rule("bearer", rf"(?i)\bbearer {_RANDOM}([\w.+/=-]{{12,}})"),
    _rule("authorization", r"(?i)authorization['\"]?: ['\"]?(?:basic|token) ([\w+/=-]{8,})"),
    _rule("://", r"://[^\s/:@]{0,100}:([^\s/@]{1,200})(?=@)"),
    _rule(
        "key token secret passw",
        # Not a name in code, such as `token = gpt2_tokens[0]` or `key = layer1_weight`.
        r"(?i)(?:key|token|secret|passw(?:or)?d)['\"]?\]?\s{0,9}[:=]\s{0,9}['\"]?"
        rf"(?!(?-i:[a-z]+\d{{0,3}}(?:[_/-][a-z]*\d{{0,3}})+)(?![\w-])){_RANDOM}"
        r"([\w+/-]{16,}+={0,2})(?![(\[]|\.\w)",
    ),
    _rule("passw", r"(?:PASSWORD=|(?i:passw(?:or)?d)['\"]?\s?[:=]\s?['\"])([^\s'\"$\[{]{6,})"),
)
_PYTHON = _rule(
    "/python3", rf"{_START}((?:/[^\s/'\":]+){{2,20}}?)(?=/(?:lib|lib64|bin)/python3)", "/usr"
)
_PATHS = (
    _rule("/home/ /users/", r"(?:file://|(?<![\w/.-]))(/(?:home|Users)/[\w.-]+)", "/home/user"),
    _rule("\\users\\", r"[A-Z]:\\+Users\\+([\w.-]+)", "user"),
    _rule("/redraft-", rf"{_START}((?:/[\w.-]+){{1,20}}/redraft-\w{{8}})\b", "/tmp/scratch"),
)
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)S?$", re.IGNORECASE)


class Scrubber:
    def __init__(self, folders: Iterable[Path], key_variables: Iterable[str | None]) -> None:
        names = {*filter(None, key_variables), *filter(_SECRET_NAME.search, os.environ)}
        keys = {key for name in names if len(key := os.environ.get(name, "").strip()) >= 8}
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
        lowered = text.lower()
        for rule in (
            dict.fromkeys(rule for hint, rule in self._hints if hint in lowered) if text else ()
        ):
            text = rule.pattern.sub(partial(self._replace, rule), text)
        return text

    def value(self, value: Any) -> Any:
        """Any JSON."""
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.value, value))
        return self.text(value) if isinstance(value, str) else value

    def _call(self, call: ToolCall) -> ToolCall:
        # In JSON's own spelling, a quote or a line break would hide where a key begins.
        if (clean := self.value(given := call.parsed())) == given:
            return call
        return structs.replace(call, arguments=json.dumps(clean, ensure_ascii=False))

    def _replace(self, rule: _Rule, match: re.Match[str]) -> str:
        if match[1] != rule.replacement:
            self.secrets += rule.replacement == SECRET
            self.paths += rule.replacement != SECRET
        return match[0][: match.start(1) - match.start()] + rule.replacement


def _exactly(text: str, pattern: str, replacement: str) -> _Rule:
    return _Rule((text.lower(),), re.compile(pattern.format(re.escape(text))), replacement)


def _long_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))
