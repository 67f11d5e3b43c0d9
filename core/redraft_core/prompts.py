"""Prompts live in YAML files of named templates, beside the code that uses them."""

import re
from pathlib import Path

import jinja2

from redraft_core.config import read_yaml
from redraft_core.files import checksum

_environment = jinja2.Environment(undefined=jinja2.StrictUndefined)


class Prompts:
    def __init__(self, path: Path) -> None:
        texts = read_yaml(path)
        self.checksum = checksum(texts)
        self._templates = {name: _environment.from_string(text) for name, text in texts.items()}

    def __call__(self, name: str, /, **values: object) -> str:
        return self._templates[name].render(values).strip()


def fill(text: str, **values: str) -> str:
    """Put values in for {name}, in one pass, and leave all other braces alone."""
    return re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), text)


PROMPTS = Prompts(Path(__file__).with_suffix(".yaml"))
"""The loop's own."""
