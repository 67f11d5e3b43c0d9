"""EnvScaler's environment and scenario files. Their code is copied here, and never run."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from redraft_core.base.console import notify_once
from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text
from redraft_synth.admission.drafts import Draft, Files
from redraft_synth.sources.environments.files import tool_task_files
from redraft_synth.sources.environments.splits import ToolDraft
from redraft_tasks.admission import malformed
from redraft_tasks.families.tools.folder import parse_tools
from redraft_tasks.json_text import parse_value

_CHECKS = """def _as_check(source):
    def check(before, after):
        names = {"initial_state": before}
        exec(source, names)
        return names["check_func"](after)

    return check
"""


class _Environment(Struct):
    env_class_name: str
    env_class_code: str
    tools: list[Any] | str
    environment_introduction: str = ""
    constraints_rules: list[str] | str = []


class _Check(Struct):
    check_func: str


class _Scenario(Struct):
    task: str
    init_config: dict[str, Any] | str | None = None
    checklist_with_func: list[_Check] | None = None


def envscaler_tasks(path: Path) -> Iterator[ToolDraft]:
    """`path` is the folder of both kinds of file, or one scenario file within it."""
    if not path.exists():
        raise UsageError(
            f"There is no file or folder {path}. EnvScaler's data is in a clone of "
            "github.com/RUC-NLPIR/EnvScaler, under interact_with_env/envscaler_env/data."
        )
    home = path if path.is_dir() else path.parent
    files = sorted({*home.glob("[!.]*.json"), *([] if path.is_dir() else [path])})
    environments: dict[str, Any] = {}
    scenarios: list[dict[str, Any]] = []
    for file in files:
        for row in _rows(file):
            if "env_class_code" in row:
                environments[str(row["env_id"])] = row
            elif "task" in row and path in (home, file):
                scenarios.append(row)
    if not environments:
        raise UsageError(f"No JSON file at {home} holds environments, with `env_class_code`.")
    if not scenarios:
        raise UsageError(f"No JSON file at {path} holds scenarios, with `task`.")
    checked = [row for row in scenarios if row.get("checklist_with_func")]
    if not checked:
        raise UsageError(
            f"No scenario at {path} has checks (`checklist_with_func`), so none could be graded. "
            "Use EnvScaler's scenarios for RL, which have them."
        )
    if skipped := len(scenarios) - len(checked):
        notify_once(f"Note: scenarios in {path} that have no checks, and are left out: {skipped}.")
    numbers = Counter[str]()
    for row in checked:
        name = re.sub(r"[^A-Za-z0-9_-]", "_", str(row["env_id"]))[:80]
        raw = environments.get(source := str(row["env_id"]))
        draft = Draft(
            f"{numbers[name]:03}-{name}", partial(_files, numbers[name], row, raw), source
        )
        # Published ids end in a number, which stays when the file is filtered or shuffled.
        own = re.search(r"\d{1,18}$", str(row.get("task_id")))
        family = str((raw or {}).get("env_class_name") or source)
        yield ToolDraft(draft, source, int(own[0]) if own else numbers[name], family)
        numbers[name] += 1


def _rows(file: Path) -> list[dict[str, Any]]:
    return _parsed(read_text(file), file)


@lru_cache(maxsize=3)  # A recipe plans its tasks several times, from three large files.
def _parsed(text: str, file: Path) -> list[dict[str, Any]]:
    held = parse_value(text, file)
    rows = held.values() if isinstance(held, dict) else held if isinstance(held, list) else ()
    return [row for row in rows if isinstance(row, dict) and "env_id" in row]


def _files(number: int, row: dict[str, Any], raw: Any) -> Files:
    if raw is None:
        raise malformed(f"No file describes its environment, {row['env_id']}.")
    try:
        scenario, environment = msgspec.convert(row, _Scenario), msgspec.convert(raw, _Environment)
        state = _decoded(scenario.init_config or {}, "init_config")
        tools = parse_tools(_decoded(environment.tools, "tools"), "Its environment")
    except (msgspec.ValidationError, UsageError) as error:
        raise malformed(str(error)) from None
    rules = environment.constraints_rules
    listed = [rules] if isinstance(rules, str) else [f"- {rule}" for rule in rules]
    spec = {
        "source": str(row["env_id"]),
        "credit": f"EnvScaler, {row.get('task_id', 'no task id')}",
        "class_name": environment.env_class_name,
        "about": "\n".join([environment.environment_introduction, *listed]).strip(),
        "request": scenario.task,
        "error": '{"success": false, "error": "{message}"}',
    }
    checks = enumerate(scenario.checklist_with_func or (), 1)
    lines = "".join(f"check_{n} = _as_check({each.check_func!r})\n" for n, each in checks)
    python = environment.env_class_code, state
    return tool_task_files(number, spec, tools, f"{_CHECKS}\n\n{lines}", None, python)


def _decoded(value: Any, name: str) -> Any:
    return parse_value(value, name) if isinstance(value, str) else value
