"""What a built-in environment consists of. Tasks add rows to its ledger, or remove them."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any, Protocol, cast

from redraft_core.chat.messages import Tool, text_tool
from redraft_synth.sources.levels import Level
from redraft_tasks.families.tools.folder import Call

Row = dict[str, Any]
Sample = tuple[Row, list[Call]]
"""The values for a request's slots, and the calls that fulfil it."""


class ToolCaller(Protocol):
    """How a rule-based policy acts. Its habits decide what happens when a call fails."""

    def read(self, tool: str, **arguments: Any) -> Any: ...

    def rows(self) -> list[Row]:
        """The ledger's rows on the request's subject."""

    def add(self, **row: Any) -> None: ...

    def remove(self, row: Row) -> None: ...


@dataclass(frozen=True)
class Job:
    """One kind of request."""

    request: str
    """A format string. The slot named like the listing tool's argument is its subject."""
    draw: Callable[[Random, Any], Sample]
    """May prepare the environment's state."""
    solve: Callable[..., None]
    """Gets a `ToolCaller`, and the slots' values as text."""
    level: Level = "hard"
    """The lowest level that includes it. Easy jobs take the fewest steps."""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[\\w-]+)", re.escape(self.request)))

    def slots_in(self, text: str) -> dict[str, str] | None:
        return match.groupdict() if (match := self._pattern.search(text)) else None


@dataclass(frozen=True)
class Builtin:
    code: type | str
    """The class, or the source of one named `Environment`."""
    state: Callable[[Random], Row]
    ledger: str
    """The attribute that holds the rows. The next three name the tools that work on them."""
    lister: str
    adders: tuple[str, str]
    """Two equivalent tools, so that there is a way round an outage."""
    remover: str
    jobs: Sequence[Job]

    @cached_property
    def cls(self) -> type:
        if not isinstance(self.code, str):
            return self.code
        exec(self.code, defined := dict[str, Any]())  # Ours, from a template.
        return cast(type, defined["Environment"])

    @property
    def source(self) -> str:
        if isinstance(self.code, str):
            return self.code
        return f"from typing import Any\n\n\n{inspect.getsource(self.code)}"

    @property
    def about(self) -> str:
        return str(inspect.getdoc(self.cls))

    @cached_property
    def tools(self) -> list[Tool]:
        def schemas(method: Any) -> dict[str, dict[str, str]]:
            _, *parameters = inspect.signature(method).parameters.values()
            return {
                p.name: {"type": "integer" if p.annotation is int else "string"} for p in parameters
            }

        methods = {name: m for name, m in vars(self.cls).items() if not name.startswith("_")}
        return [text_tool(name, m.__doc__, **schemas(m)) for name, m in methods.items()]

    def argument_of(self, tool: str) -> str:
        return str(next(each for each in self.tools if each.name == tool).parameters["required"][0])


def add_row(rng: Random, environment: Any, ledger: list[Row], prefix: str, **row: Any) -> Row:
    """Adds a row to the starting state."""
    environment.last_id += rng.randint(1, 9)
    ledger.append({"id": f"{prefix}{environment.last_id}", **row, "by": "staff"})
    return ledger[-1]
