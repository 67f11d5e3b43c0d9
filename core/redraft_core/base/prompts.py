"""Prompts live in YAML files of named templates, beside the code that uses them."""

import re
from functools import cache
from pathlib import Path

import jinja2
import yaml

from redraft_core.base.files import checksum

_compile = cache(jinja2.Environment(undefined=jinja2.StrictUndefined).from_string)
_FastLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Prompts:
    def __init__(self, path: Path) -> None:
        self._texts = yaml.load(path.read_text(encoding="utf-8"), _FastLoader)
        self.checksum = checksum(self._texts)

    def __call__(self, name: str, /, **values: object) -> str:
        text: str = self._texts[name]
        return (_compile(text).render(values) if "{" in text else text).strip()


def fill(text: str, **values: str) -> str:
    """Put values in for {name}, in one pass, and leave all other braces alone."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), text)
