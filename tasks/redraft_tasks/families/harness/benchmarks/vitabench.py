"""VitaBench."""

from pathlib import Path

from redraft_core.chat.roles import JUDGE, USER
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.reports import FamilyReport, RunView

_DOMAINS = dict.fromkeys(("delivery", "instore", "ota", "cross_domain"), 100)


class VitaBench(HarnessSpec):
    def environment(self, scratch: Path) -> dict[str, str]:
        return {
            "PYTHON_DOTENV_DISABLED": "1",  # Or it reads the keys in any .env above its clone.
            "TZ": "UTC",  # It sorts messages by local time, which goes back in autumn.
            "LANG": "C.UTF-8",  # A tool names holidays in the locale's language.
        }

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        report.conditions.append(f"in {run.settings.language.title()}")
        if run.settings.language != "chinese":
            report.warnings.append("run in English, where published figures are for Chinese")


SPEC = VitaBench(
    "vitabench",
    "VitaBench's delivery, in-store, travel and cross-domain tasks, "
    "run by your installation of its harness.",
    variable="VITABENCH",
    set_up="your clone of meituan-longcat/vitabench, at 96f3b85, "
    "with `python -m venv .venv && .venv/bin/pip install -e .` done in it",
    checked="vitabench 0.0.1 at 96f3b85",
    sizes=_DOMAINS,
    groups={},
    parts={domain: (1, {domain: 1}) for domain in _DOMAINS},
    on_unusable="Here that is 0. "
    "`vita run` would play them again and then leave them out, so it may show more",
    roles={USER: "gpt-4.1", JUDGE: "claude-3.7-sonnet"},
    takes_noise=True,
    own_settings=("language",),
    defaults={"temperature": 0},  # The harness's own.
)
