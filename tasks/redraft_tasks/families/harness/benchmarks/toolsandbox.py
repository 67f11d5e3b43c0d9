"""ToolSandbox's offline scenarios. Its score is over the 200 that Agent-Reflex's scripts take."""

from pathlib import Path

from redraft_core.chat.roles import USER
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.reports import FamilyReport, RunView

_SCORED = {"single_call": 68, "multi_call": 94, "multi_turn": 20, "insufficient_information": 18}
_OFFLINE = _SCORED | {"further": 315}


class ToolSandbox(HarnessSpec):
    def environment(self, scratch: Path) -> dict[str, str]:
        return {"TZ": "UTC", "POLARS_MAX_THREADS": "1", "TQDM_DISABLE": "1"}

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        if not report.is_unweighted_subset and len(run.tasks) > sum(_SCORED.values()):
            report.warnings.append("the score is the mean over 200 tasks, without the further ones")


SPEC = ToolSandbox(
    "toolsandbox",
    "200 of ToolSandbox's offline scenarios, run by your installation of its harness.",
    variable="TOOLSANDBOX",
    set_up="your clone of apple/ToolSandbox, at 165848b, with a `.venv` in which "
    "`pip install -e . httpx==0.27.2` is done",
    checked="tool_sandbox 0.0.1 at 165848b",
    sizes=_OFFLINE,
    optional=["further"],
    groups={"offline": [*_OFFLINE]},
    parts={category: (size, {category: 1}) for category, size in _SCORED.items()}
    | {"all offline": (0, _OFFLINE)},
    on_unusable="That is 0, as in ToolSandbox, where a call to an unknown tool ends a scenario too",
    roles={USER: "gpt-4o-2024-05-13, and Agent-Reflex's is gpt-4.1-2025-04-14"},
    runs_replies=True,  # It turns calls into Python.
    is_fractional=True,
    # The harness sets none. These are Agent-Reflex's, and for the user OpenAI's default.
    defaults={
        "temperature": 0.6,
        "top_p": 0.95,
        "max_output_tokens": 8192,
        "extra_body": {"top_k": 20},
    },
    role_defaults={"temperature": 1},
)
