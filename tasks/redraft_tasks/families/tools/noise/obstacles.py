"""The faults that last: which calls each one fits, which it blocks, and what ends it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from redraft_core.base.prompts import fill
from redraft_core.settings.yaml_files import read_yaml
from redraft_tasks.families.tools.folder import Call, ToolFolder, takes
from redraft_tasks.noise.faults import OUTAGE

ERRORS: dict[str, list[str]] = read_yaml(Path(__file__).with_name("errors.yaml"))
DENIAL, MOVED, MALFORMED = "auth_permission", "not_found", "invalid_input"
LIMITED, DOWN = "rate_limit", "server_unavailable"
LASTING = (LIMITED, DOWN, OUTAGE, DENIAL, MOVED, MALFORMED)
_TOKEN = re.compile(r"[\w./@-]{1,64}")
_IDENTIFIER = re.compile(r"(?:^|_)(?:id|path)$|[a-z]I[dD]$")
_FIXED_FORM = {"enum", "const", "pattern", "format", "maxLength", "anyOf", "oneOf", "allOf", "$ref"}


@dataclass
class Obstacle:
    family: str
    tools: Collection[str]
    wording: str
    seconds: float | None = None
    """How much waiting ends it."""
    argument: str = ""
    """The argument that now needs `prefix`."""
    prefix: str = ""
    value: str = ""
    """If set, only this value needs it."""

    def blocks(self, tool: str, arguments: dict[str, Any]) -> bool:
        if tool not in self.tools:
            return False
        if self.prefix:
            given = arguments.get(self.argument)
            is_plain = isinstance(given, str) and not given.startswith(self.prefix)
            return given == self.value if self.value else is_plain
        return self.seconds is None or self.seconds > 0

    def message(self, tool: str) -> str:
        facts = {"argument": self.argument, "prefix": self.prefix, "value": self.value}
        return fill(self.wording, tool=tool, seconds=f"{self.seconds or 0:g}", **facts)


@dataclass
class Obstacles:
    """Those that an episode has met so far."""

    folder: ToolFolder
    granted: Collection[str] = ()
    """The tools for which the user has lifted a denial."""
    met: list[Obstacle] = field(default_factory=list)

    def in_the_way(self, call: Call) -> Obstacle | None:
        return next((each for each in self.met if each.blocks(*call)), None)

    def wait(self, seconds: float) -> None:
        for each in self.met:
            if each.seconds:
                each.seconds = max(0, each.seconds - seconds)

    def plain(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """As the environment knows them. Any tool takes a prefix that one tool has asked for."""
        if not (prefixes := [re.escape(each.prefix) for each in self.met if each.prefix]):
            return arguments
        added = re.compile(f"^(?:{'|'.join(prefixes)})+")
        return {name: _without(added, value) for name, value in arguments.items()}

    def same_job(self, tool: str) -> set[str]:
        return {tool}.union(*(group for group in self.folder.spec.alternatives if tool in group))

    def other_route(self, call: Call) -> str | None:
        """A tool that does the same job, takes the same arguments, and is not down for good."""
        tool, arguments = call
        down = {name for each in self.met if _is_for_good(each) for name in each.tools}
        others = self.same_job(tool) - down - {tool}
        fitting = (t for t in self.folder.tools if t.name in others and takes(t, arguments))
        return next((each.name for each in fitting), None)

    def new(self, family: str, call: Call, rng: Random) -> Obstacle | None:
        """None if the family does not fit the call, or would leave no way to go on."""
        tool, arguments = call
        pick = rng.randrange(len(ERRORS[family]))
        if family in (DOWN, OUTAGE) and self.other_route(call):
            return Obstacle(family, {tool}, ERRORS[OUTAGE][pick])
        wording = ERRORS[family][pick]
        if family in (LIMITED, DOWN):
            return Obstacle(family, {tool}, wording, seconds=rng.randrange(5, 65, 5))
        if family == DENIAL:
            # It covers the alternatives, so that going round a denial is never rewarded.
            tools = self.same_job(tool)
            return Obstacle(family, tools, wording) if tools.isdisjoint(self.granted) else None
        if family == OUTAGE or not (names := self._renamable(family, call)):
            return None
        name, number = rng.choice(names), rng.randrange(10, 100)
        if family == MOVED:
            moved = f"{rng.choice(['archive', 'shard', 'zone'])}{number}/"
            return Obstacle(family, {tool}, wording, None, name, moved, arguments[name])
        prefix = f"{rng.choice(['org', 'ns', 'tenant'])}{number}:"
        return Obstacle(family, {tool}, wording, None, name, prefix)

    def _renamable(self, family: str, call: Call) -> list[str]:
        """The arguments to which a prefix can be added within their schema."""
        tool, arguments = call
        if any(each.prefix and tool in each.tools for each in self.met):
            return []
        schemas = next(each.arguments for each in self.folder.tools if each.name == tool)
        plain = self.plain(arguments)
        return [
            name
            for name, value in sorted(arguments.items())
            if isinstance(value, str) and _TOKEN.fullmatch(value) and plain[name] == value
            if _FIXED_FORM.isdisjoint(schema := schemas.get(name, {}))
            if schema.get("type") == "string" and (family != MOVED or _IDENTIFIER.search(name))
        ]


def _without(prefix: re.Pattern[str], value: Any) -> Any:
    """At any depth, since an id that has moved may next be passed in a list, or as a key."""
    if isinstance(value, list):
        return [_without(prefix, each) for each in value]
    if isinstance(value, dict):
        return {_without(prefix, key): _without(prefix, each) for key, each in value.items()}
    return prefix.sub("", value) if isinstance(value, str) else value


def _is_for_good(obstacle: Obstacle) -> bool:
    return obstacle.family in (DOWN, OUTAGE) and obstacle.seconds is None
