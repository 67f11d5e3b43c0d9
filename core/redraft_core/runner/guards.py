"""Every reply of a run is charged to the spending meter, and must come from the same model."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from redraft_core.base.files import refuse_changes
from redraft_core.chat.replies import Model
from redraft_core.costs.prices import prices_for
from redraft_core.costs.spending import Metered, SpendingMeter
from redraft_core.models.identity import Facts, Watched, Watcher, changes
from redraft_core.models.settings import ModelSettings
from redraft_core.runner.cases import ModelsFor
from redraft_core.runner.sources import Connection
from redraft_core.store.run import Case
from redraft_core.store.trajectory import Trajectory


def guarded(
    connections: Mapping[str, Connection],
    settings: ModelSettings,
    folder: Path,
    meter: SpendingMeter,
    served: dict[str, Facts],
    save: Callable[[], None] = lambda: None,
) -> ModelsFor:
    """`served` is what the run has recorded of its servers. `save` is called when that grows."""
    servers = {role: each.server for role, each in connections.items() if each.server}
    refuse_changes(folder, changes(served, {role: each.facts for role, each in servers.items()}))
    watchers = {
        role: Watcher(role, server, served.setdefault(role, {}), save)
        for role, server in servers.items()
    }
    payers = {
        role: partial(meter.pay, folder, prices_for(settings, role), role=role)
        for role in connections
    }

    def models_for(case: Case, past: Trajectory) -> dict[str, Model]:
        models: dict[str, Model] = {}
        for role, connection in connections.items():
            model = Metered(connection.model_for(case, past), meter, payers[role])
            models[role] = Watched(model, watchers[role]) if role in watchers else model
        return models

    return models_for
