"""The files of a tool task, whatever it came from."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from redraft_core.base.files import FORMAT, SPEC, as_json
from redraft_core.chat.messages import Tool
from redraft_synth.admission.drafts import Files
from redraft_tasks.families.tools.admission import REFERENCE
from redraft_tasks.families.tools.folder import CHECKS, CODE, STATE, TOOLS
from redraft_tasks.families.tools.settings import Split

_SPLITS: tuple[Split, ...] = ("mining", "evaluation", "selection", "mining")


def tool_task_files(
    number: int,
    spec: Mapping[str, Any],
    tools: Sequence[Tool],
    checks: str,
    solution: object = None,
    python: tuple[str, object] | None = None,
) -> Files:
    """`number` counts within the environment, and gives the split. `python` is code and state."""
    fields = {"format": FORMAT, **spec, "split": spec.get("split") or _SPLITS[number % 4]}
    files: dict[str, str | bytes] = {
        SPEC: yaml.safe_dump(fields, sort_keys=False, allow_unicode=True),
        TOOLS: as_json([tool.to_openai() for tool in tools]),
        CHECKS: checks,
    }
    if python:
        code, state = python
        files |= {CODE: code, STATE: json.dumps(state, indent=2, ensure_ascii=False) + "\n"}
    if solution is not None:
        files[REFERENCE] = as_json(solution)
    return files
