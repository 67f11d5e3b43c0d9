"""Reads the YAML files that users write."""

import re
from copy import deepcopy
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text
from redraft_core.base.nesting import MOST_LEVELS, TOO_DEEP

MOST_VALUES = 50_000


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last, and vast documents."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._level = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """The values and levels in each finished node, with its aliases written out."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark = self.get_mark()
        if self._level > MOST_LEVELS:
            raise yaml.MarkedYAMLError(problem=TOO_DEEP, problem_mark=mark)
        is_alias = self.check_event(yaml.AliasEvent)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        assert node is not None
        if not is_alias:
            parts = [] if isinstance(node, yaml.ScalarNode) else node.value
            parts = chain(*parts) if isinstance(node, yaml.MappingNode) else parts
            values, levels = zip((1, -1), *map(self._extents.__getitem__, parts), strict=True)
            self._extents[node] = sum(values), max(levels) + 1
        values_in_it, levels_in_it = self._extents.get(node, (0, MOST_LEVELS + 1))  # A cycle.
        if self._level + levels_in_it > MOST_LEVELS:
            raise yaml.MarkedYAMLError(problem=TOO_DEEP, problem_mark=mark)
        if max(values_in_it, len(self._extents)) > MOST_VALUES:
            problem = f"more than {MOST_VALUES:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                problem = "a key must be a word or a number"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if str(key.value) in seen:
                problem = f"the key '{key.value}' appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _plain_number(loader: _Loader, node: yaml.ScalarNode) -> Any:
    """YAML 1.1 reads 12:00:00 as 43,200 and 0123 as 83. They stay text."""
    if re.fullmatch(r"[-+]?0[\d_]+|.*:.*", node.value):
        return node.value
    return yaml.SafeLoader.yaml_constructors[node.tag](loader, node)


_Loader.add_constructor("tag:yaml.org,2002:int", _plain_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _plain_number)
# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


@lru_cache(maxsize=2**15)  # A command reads each task's file several times, and parsing is slow.
def _loaded(text: str) -> Any:
    return yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)


def parse_yaml(text: str, origin: object) -> Any:
    try:
        return deepcopy(_loaded(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin}{line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):  # As from `!!int x`.
        raise UsageError(f"{origin} is not valid YAML.") from None


def read_yaml(path: Path) -> dict[str, Any]:
    values = parse_yaml(read_text(path, max_mib=1), path)
    if not isinstance(values, dict):
        raise UsageError(f"{path} must hold `key: value` lines.")
    return values
