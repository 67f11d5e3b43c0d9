"""Whether a request, a set of tools or a skill repeats a tool benchmark's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from redraft_tasks.contamination.overlap import Overlap, is_distinct
from redraft_tasks.family import ToolText

SIMILARITY, SHARE = 0.6, 0.8
"""Of an instruction. These are many and short, so looser limits would match by accident."""
FEWEST_WORDS = 5
"""A shorter instruction, such as a greeting, is anybody's."""
TOOL_SIMILARITY = 0.7
SIGNATURES = 4
"""So many tools, and half of a set, with its names and parameters are a copy in any language."""
_WORD = re.compile(r"([\u3400-\u9fff]+)|[^\W_\u3400-\u9fff]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
Schema = Mapping[str, Any]


def words(text: str) -> list[str]:
    """Chinese has no spaces, and single characters say little, so each pair is a word."""
    found: list[str] = []
    for match in _WORD.finditer(_HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        run = match[1]
        found += [run[at : at + 2] for at in range(len(run) - 1)] if run else [match[0]]
    return found


def _key(text: str) -> tuple[str, ...]:
    return tuple(word for word in words(text) if not word.isdigit())


class _Tool(NamedTuple):
    name: str
    signature: str
    text: str

    @classmethod
    def of(cls, raw: Schema) -> "_Tool":
        own = raw.get("function", raw)
        name, schema = str(own.get("name")), own.get("parameters")
        keys = schema.get("properties") if isinstance(schema, dict) else None
        names = name, *sorted(map(str, keys if isinstance(keys, dict) else ()))
        signature = " ".join("".join(words(each)) for each in names)
        return cls(name, signature, " ".join([name, *_said_in(own)]))


def _said_in(schema: object) -> Iterator[str]:
    """The descriptions and the parameters' names, without the keywords that all schemas share."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key == "properties" and isinstance(value, dict):
            for name, own in value.items():
                yield from (str(name), *_said_in(own))
        elif key == "description":
            yield str(value)
        else:
            yield from _said_in(value)


class ToolIndex:
    def __init__(self, texts: Mapping[str, Sequence[ToolText]]) -> None:
        """`texts` is by benchmark."""
        said: dict[str, str] = {}
        sets: dict[frozenset[_Tool], str] = {}
        for track, tasks in texts.items():
            for task in tasks:
                for text in (task.instruction, *task.instruction.splitlines()):
                    said.setdefault(text, f"{track} {task.id}")
                sets.setdefault(frozenset(map(_Tool.of, task.tools)), track)
        tools = {tool: track for own, track in sets.items() for tool in sorted(own)}
        # A short text's words meet by accident, so only the same words in order count.
        self._whole = {key: task for s, task in said.items() if len(key := _key(s)) >= FEWEST_WORDS}
        long = {text: task for text, task in said.items() if is_distinct(words(text))}
        self._tasks, self._tools = list(long.values()), list(tools.items())
        self._instructions = Overlap(list(long), words)
        self._schemas = Overlap([tool.text for tool in tools], words)
        self._sets = [({tool.signature for tool in own}, track) for own, track in sets.items()]
        self._by_name = {t.name: track for t, track in tools.items() if len(words(t.name)) > 2}
        self.by_request = lru_cache(maxsize=2**14)(self._by_request)
        self._known_sets: dict[tuple[_Tool, ...], str | None] = {}

    def _by_request(self, request: str) -> str | None:
        if task := self._whole.get(_key(request)):
            return f"{task}, by its instruction (1.00)"
        match = self._instructions.rewording(request, SIMILARITY, SHARE)
        return f"{self._tasks[match[0]]}, by its instruction ({match[1]:.2f})" if match else None

    def by_tools(self, schemas: Iterable[Schema]) -> str | None:
        if (tools := tuple(map(_Tool.of, schemas))) not in self._known_sets:
            self._known_sets[tools] = self._by_descriptions(tools) or self._by_signatures(tools)
        return self._known_sets[tools]

    def by_skill(self, skill: str, own_tools: Collection[str]) -> str | None:
        """It holds an instruction or a tool's description, or names tools that only they have."""
        if instruction := self.by_request(skill):
            return instruction
        if match := self._schemas.similar(skill, TOOL_SIMILARITY):
            tool, track = self._tools[match[0]]
            return f"{track}, by its tool {tool.name}"
        named = set(re.findall(r"\w+(?:\.\w+)*", skill, re.ASCII)).difference(own_tools)
        found = ((name, self._by_name[name]) for name in sorted(named & self._by_name.keys()))
        return _several(found, 2)

    def _by_descriptions(self, tools: Sequence[_Tool]) -> str | None:
        """One tool among several may be a textbook's example, which a benchmark also took."""
        matches = filter(None, (self._schemas.similar(t.text, TOOL_SIMILARITY) for t in tools))
        found = (self._tools[index] for index, _ in matches)
        return _several(((tool.name, track) for tool, track in found), 1 + (len(tools) > 2))

    def _by_signatures(self, tools: Sequence[_Tool]) -> str | None:
        ours = {tool.signature: tool.name for tool in tools}
        for theirs, track in self._sets if len(ours) >= SIGNATURES else ():
            shared = sorted(ours.keys() & theirs)
            if len(shared) >= max(SIGNATURES, min(len(ours), len(theirs)) / 2):
                return _several(((ours[signature], track) for signature in shared), SIGNATURES)
        return None


def _several(found: Iterable[tuple[str, str]], least: int) -> str | None:
    """`found` has tools' names, each with its benchmark."""
    pairs = list(found)
    if len(pairs) < least:
        return None
    ((track, _),) = Counter(track for _, track in pairs).most_common(1)
    names = [name for name, own in pairs if own == track]
    return f"{track}, by its tools ({', '.join(names[:3])})"
