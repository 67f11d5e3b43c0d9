"""ACEBench's English agent tasks, as EnvScaler adapted them to native function calling."""

import os
from pathlib import Path

from redraft_core.chat.roles import USER
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.reports import FamilyReport, RunView

_SIZES = {"agent_multi_step": 20, "agent_multi_turn": 30}


class AceBench(HarnessSpec):
    def environment(self, scratch: Path) -> dict[str, str]:
        # The sandbox shows the folders where they really are, and no link to them.
        clone = Path(os.environ[self.variable]).expanduser().resolve()
        # It would load the keys in the clone's `.env`.
        return {"HARNESS_FOLDER": str(clone / "interact_with_env"), "PYTHON_DOTENV_DISABLED": "1"}

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        sources = [task.source for task in run.scores(1)]
        if len(set(sources)) < len(sources):
            report.warnings.append(
                "the intervals of the categories hold for their few questions, not for others"
            )


SPEC = AceBench(
    "acebench",
    "ACEBench's 50 agent tasks, run by your installation of EnvScaler's harness.",
    variable="ACEBENCH",
    set_up="your clone of RUC-NLPIR/EnvScaler, at 87e6673, with a `.venv` in which "
    "`pip install openai python-dotenv httpx` is done",
    checked="EnvScaler at 87e6673",
    sizes=_SIZES,
    groups={category.removeprefix("agent_"): [category] for category in _SIZES},
    parts={category: (size, {category: 1}) for category, size in _SIZES.items()},
    on_unusable="Here that is 0. EnvScaler leaves a crashed task out, so it may show more",
    roles={USER: "gpt-4.1-2025-04-14"},
    without_user=["agent_multi_step"],
    runs_replies=True,  # It passes calls to Python's `eval`.
    # The harness's own.
    defaults={"temperature": 0.7, "top_p": 0.95, "max_output_tokens": 10000},
    role_defaults={"temperature": 0.001, "max_output_tokens": 10000},
)
