"""All settings of a run, as flags, `--dry-run` and `run.json` show them."""

import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from redraft_core.base.errors import UsageError, suggest
from redraft_core.base.files import LIBRARY, checksum
from redraft_core.chat.roles import AGENT, ROLES
from redraft_core.costs.settings import OtherPrices
from redraft_core.loop.settings import Control, Count
from redraft_core.loop.stopping import StoppingRule
from redraft_core.models.settings import (
    Endpoint,
)
from redraft_core.sandbox.settings import IMAGE, Backend
from redraft_core.settings.base import split_commas
from redraft_core.store.run import reported_budgets
from redraft_tasks.families.research.settings import ResearchSettings
from redraft_tasks.families.tools.settings import ToolSettings
from redraft_tasks.workspace.settings import WorkspaceSettings

DATA_ROOT = Path("data")


class RunSettings(
    ToolSettings, ResearchSettings, WorkspaceSettings, StoppingRule, OtherPrices, Endpoint
):
    """The agent's endpoint, and what it is asked to do."""

    rounds: Annotated[tuple[Count, ...], BeforeValidator(split_commas)] = (4,)
    """The round budget. 1,2,4,8 runs to 8 once and reports those budgets."""
    independent_budgets: bool = False
    """Run each budget on its own, so that the agent never expects more rounds than count."""
    actions: Literal["tools", "reply"] = "tools"
    """How a candidate is handed in: by a tool call, or as the reply's last code block."""
    wording: Literal["full", "short"] | None = None
    """`short` briefs a table task in three sentences, for a tiny model that is trained on them."""
    control: Control | None = None
    """`restart` begins each round afresh; `blind` withholds the feedback."""
    calls_per_round: PositiveInt = 30
    """Model calls after which a round ends without a candidate."""
    max_calls: PositiveInt | None = None
    """Calls by the agent and the reviewer after which a case ends."""
    hours: PositiveFloat | None = None
    """Time after which a case ends. Outages, queues and downtime do not count."""
    spending_cap: PositiveFloat | None = None
    """Stop when this command's runs have cost this much, over all resumes."""
    compact_at: NonNegativeInt = 0
    """Tokens at which the context is replaced by notes. 0 never compacts."""
    plateau: NonNegativeInt = 0
    """Rounds without a gain, after which the agent is pointed back to its best. 0 never does."""
    skills: Path | None = None
    """A folder of SKILL.md files, which the agent may read, or for tool tasks a mined library."""
    data_root: Path = DATA_ROOT
    """Where `redraft download` put the tracks."""
    data_path: Path | None = None
    """One track's data, such as a file of questions or a Frontier-CS checkout."""
    tasks: Annotated[tuple[str, ...], BeforeValidator(split_commas)] = ()
    """Take only the tasks with these names."""
    n: PositiveInt | None = None
    """How many tasks of each track to take. Unset, all."""
    start_index: Annotated[int, Field(ge=0)] = 0
    """How many tasks of each track to skip."""
    shuffle: bool = False
    """Take the tasks in a shuffled order, which is the same every time."""
    seeds: Count = 1
    """How many independent attempts each task gets."""
    concurrency: PositiveInt = 8
    """How many cases run at once."""
    ray: str | None = None
    """A running Ray cluster whose nodes share the cases: `auto`, or its head's HOST:PORT."""
    backend: Backend = "bubblewrap"
    """The sandbox. `none` runs model-written code unconfined, with your rights."""
    image: str = IMAGE
    """The image for Docker or Apptainer."""
    roles: dict[str, Endpoint] = Field(default_factory=dict)
    """Endpoints for other roles that a task asks for. A role without one uses the agent's."""

    @field_validator("rounds")
    @classmethod
    def _ascending(cls, budgets: tuple[int, ...]) -> tuple[int, ...]:
        if not budgets:
            raise ValueError("needs a number, or several such as 1,2,4,8.")
        return tuple(sorted(set(budgets)))

    @field_validator("wording")
    @classmethod
    def _full_is_the_default(cls, wording: str | None) -> str | None:
        return None if wording == "full" else wording

    @field_validator("roles")
    @classmethod
    def _known_roles(cls, roles: dict[str, Endpoint]) -> dict[str, Endpoint]:
        for role in roles.keys() - ROLES:
            raise ValueError(f"there is no role '{role}'. {suggest(role, ROLES)}")
        return roles

    @field_validator("ray")
    @classmethod
    def _running_cluster(cls, address: str | None) -> str | None:
        """Ray would take other words as an order to start a cluster."""
        if address is not None and not re.fullmatch(r"auto|[\w.-]+:\d{1,5}", address):
            raise ValueError("must be `auto` or the HOST:PORT of a running cluster's head.")
        return address

    def refuse_greedy_restarts(self, controls: Collection[Control | None]) -> None:
        if self.temperature == 0 and "restart" in controls:
            raise ValueError("at temperature 0, every restart would repeat the first round.")

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        self.refuse_greedy_restarts([self.control])
        if self.skills and self.actions == "reply":
            raise ValueError("skills are read through a tool, so they need --actions tools.")
        return self

    def choose(self, track: str, names: Sequence[str]) -> list[str]:
        """The names of the tasks to run, out of all that a track has."""
        for name in self.tasks:
            if name not in names:
                raise UsageError(f"{track} has no task '{name}'. {suggest(name, names)}")
        names = [name for name in names if name in self.tasks or not self.tasks]
        if self.shuffle:
            names.sort(key=checksum)
        if self.start_index >= len(names):
            raise UsageError(f"{track} has only {len(names)} tasks. Lower --start-index.")
        return names[self.start_index :][: self.n]

    @property
    def skill_folder(self) -> Path | None:
        return None if self.skill_library else self.skills

    @property
    def skill_library(self) -> Path | None:
        """The file, also where the folder that `synth skills` made is named."""
        places = (self.skills, self.skills / LIBRARY) if self.skills else ()
        return next(filter(Path.is_file, places), None)

    @property
    def seconds(self) -> float:
        return self.hours * 3600 if self.hours else math.inf

    @property
    def budget(self) -> int:
        return self.rounds[-1]

    @property
    def cases_per_task(self) -> int:
        return self.seeds * (len(reported_budgets(self.rounds)) if self.independent_budgets else 1)

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        return {**self.roles, AGENT: self}
