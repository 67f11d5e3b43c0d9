"""The checkpoints that a command serves. Roles that name the same one share its server."""

import re
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path

from redraft.wiring.own_server import OwnServer, OwnServeSettings, serving_for
from redraft.wiring.served import address_of, served_alike, served_model
from redraft_core.base.errors import UsageError
from redraft_core.models.settings import Role
from redraft_core.runner.sources import ModelSource
from redraft_serving.model import ServedModel
from redraft_serving.settings import ServeSettings
from redraft_serving.source import CheckpointSource, Servers, check_for_a_run, check_side_by_side
from redraft_tasks.planning import RunPlan


def serving_of(plan: RunPlan, usual: ServeSettings) -> ServeSettings:
    return plan.serving if isinstance(plan.serving, ServeSettings) else usual


class Checkpoints:
    def __init__(self, logs: Path, usual: ServeSettings | None) -> None:
        self.servers, self._usual = Servers(logs), usual
        self._sources: list[tuple[str, CheckpointSource]] = []
        self.models: dict[str, ServedModel] = {}
        """By address. A role gets a model that is under study just as the study serves it."""

    def source(self, checkpoint: str, model: ServedModel, serving: ServeSettings) -> ModelSource:
        for _, source in self._sources:
            if (source.model, source.settings.model_dump()) == (model, serving.model_dump()):
                return source
        source = CheckpointSource(model, serving, self.servers)
        self._sources.append((address_of(checkpoint), source))
        return source

    def of_teacher(self, own: OwnServer, name: str | None, runs: Path) -> ModelSource:
        checkpoint, serving = str(own.checkpoint), own.serve or OwnServeSettings()
        if not (any(runs.glob("cases")) or any(runs.glob("*/cases"))):  # Before any download.
            check_for_a_run(checkpoint, serving)
        return self.source(checkpoint, served_model(checkpoint, name), serving)

    def of_role(self, role: Role, agent: ModelSource | None) -> ModelSource:
        address = address_of(checkpoint := str(role.checkpoint))
        alike = [source for place, source in self._sources if place == address]
        for source in sorted(alike, key=lambda source: source is not agent):
            asked = serving_for(role, None).model_dump(exclude_unset=True)
            if asked == source.settings.model_dump(include=set(asked)):
                return source
            if source is agent:
                raise UsageError(
                    f"The agent and another role share the server of {checkpoint}, so it has the "
                    "agent's settings. Move that role's `serve` keys to the agent's."
                )
        serving = serving_for(role, self._usual)
        if address not in self.models:
            if not Path(checkpoint).expanduser().exists():  # Before any download.
                check_for_a_run(checkpoint, serving)
            model = served_model(checkpoint, self._free_name(str(role.model)))
            own = served_alike(model, model.template_kwargs, model.sampling)
            self.models[address] = model if model.is_tuned else own
        return self.source(checkpoint, self.models[address], serving)

    def _free_name(self, wanted: str) -> str:
        """It names the server's log, and many checkpoints' folders have the same name."""
        taken = {m.name for m in (*self.models.values(), *(s.model for _, s in self._sources))}
        name = re.sub(r"[^\w.-]+", "-", wanted).lstrip(".-") or "model"
        return next(n for n in chain([name], (f"{name}-{i}" for i in count(2))) if n not in taken)

    def name_and_key(self, source: ModelSource) -> tuple[str, str | None]:
        assert isinstance(source, CheckpointSource)
        return source.model.name, source.settings.server_key_env

    def check_side_by_side(self, sources: Mapping[str, ModelSource]) -> None:
        roles = {s: role for role, s in sources.items() if isinstance(s, CheckpointSource)}
        check_side_by_side({role: each.engine for each, role in roles.items()})
