"""Prices given to a report, over those that its runs have stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from redraft_core.base.errors import UsageError, suggest
from redraft_core.chat.roles import REVIEWER, SUMMARISER
from redraft_core.costs.settings import OtherPrices
from redraft_core.models.settings import Endpoint, TokenPrices
from redraft_core.store.run import Manifest
from redraft_tasks.settings import RunSettings


class NewPrices(OtherPrices, TokenPrices):
    roles: dict[str, TokenPrices] = Field(default_factory=dict)
    """The prices of other roles, as in `--roles.judge.input-price`."""

    def check_roles(self, runs: Sequence[Manifest]) -> None:
        known = {REVIEWER, SUMMARISER, *(role for run in runs for role in run.settings["roles"])}
        for role in self.roles.keys() - known:
            raise UsageError(f"No run has the role {role!r}. {suggest(role, sorted(known))}")

    def over(self, run: Manifest) -> RunSettings:
        stored = _repriced(run.settings, self, "--")
        agents = {key: stored[key] for key in Endpoint.model_fields if key in stored}
        endpoints = dict.fromkeys({REVIEWER, SUMMARISER} & self.roles.keys(), agents)
        endpoints |= stored["roles"]
        roles = {
            role: _repriced(own, self.roles.get(role), f"--roles.{role}.")
            for role, own in endpoints.items()
        }
        others = self.model_dump(include=set(OtherPrices.model_fields), exclude_none=True)
        if run.settings["output_price"] and not run.origin.serving:  # A hosted model.
            others.pop("gpu_hour_price", None)
        return RunSettings.parse(stored | others | {"roles": roles})


def _repriced(endpoint: Mapping[str, Any], new: TokenPrices | None, prefix: str) -> dict[str, Any]:
    given = new.model_dump(include=set(TokenPrices.model_fields), exclude_none=True) if new else {}
    merged = {**endpoint, **given}
    if given and None in (merged["input_price"], merged["output_price"]):
        raise UsageError(
            f"A cost needs two prices. Give both {prefix}input-price and {prefix}output-price."
        )
    return merged
