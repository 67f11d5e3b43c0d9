"""All settings of a run, as flags, `--dry-run` and `run.json` show them."""

from typing import Self

from redraft_core.settings.base import Settings
from redraft_tasks.families.harness.settings import HarnessSettings
from redraft_tasks.families.research.settings import ResearchSettings, ResearchTrackSettings
from redraft_tasks.families.tools.settings import ToolSettings, ToolTrackSettings
from redraft_tasks.workspace.settings import CodingSettings, WorkspaceSettings

CODING, RESEARCH, TOOLS = "Coding tasks", "Research", "Tool tasks"
HARNESSES = "Official harnesses"
FAMILY_GROUPS: dict[str, type[Settings]] = {
    CODING: WorkspaceSettings,
    RESEARCH: ResearchSettings,
    TOOLS: ToolSettings,
    HARNESSES: HarnessSettings,
}
"""By their headings in --help-all."""


# The keys come in the reverse order of the base classes. Stored checksums depend on that order.
class RunSettings(HarnessSettings, ToolTrackSettings, ResearchTrackSettings, CodingSettings):
    """The agent's endpoint, and what it is asked to do."""

    @property
    def pays_for_searches(self) -> bool:
        return self.search not in (None, "corpus") and not self.replay

    @property
    def command_gpus(self) -> int:
        return len(self.gpu_ids)

    def without_tool_settings(self) -> Self:
        return self.model_copy(update=ToolSettings().model_dump() | {"skills": self.skill_folder})
