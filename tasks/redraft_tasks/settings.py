"""All settings of a run, as flags, `--dry-run` and `run.json` show them."""

from redraft_core.loop.settings import BaselineSetting, LoopSettings
from redraft_core.models.settings import ModelSettings
from redraft_core.runner.settings import BatchSettings, RunnerSettings
from redraft_core.sandbox.settings import SandboxSettings
from redraft_tasks.families.research.settings import ResearchSettings
from redraft_tasks.families.tools.settings import ToolSettings
from redraft_tasks.selection import Selection
from redraft_tasks.workspace.settings import WorkspaceSettings


# The keys come in the reverse order of these groups. Stored checksums depend on that order.
class RunSettings(
    BatchSettings,
    ModelSettings,
    SandboxSettings,
    RunnerSettings,
    Selection,
    LoopSettings,
    ToolSettings,
    ResearchSettings,
    WorkspaceSettings,
    BaselineSetting,
):
    """The agent's endpoint, and what it is asked to do."""

    @property
    def pays_for_searches(self) -> bool:
        return self.search not in (None, "corpus") and not self.replay

    @property
    def command_gpus(self) -> int:
        return len(self.gpu_ids)
