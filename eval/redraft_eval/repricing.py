"""Prices given to a report, over those that its runs have stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from redraft_core.errors import UsageError
from redraft_core.run import Manifest
from redraft_core.settings import OtherPrices, RunSettings, TokenPrices


class NewPrices(OtherPrices, TokenPrices):
    roles: dict[str, TokenPrices] = Field(default_factory=dict)
    """Prices for other roles, such as --roles.judge.input-price."""

    def check_roles(self, runs: Sequence[Manifest]) -> None:
        known = {role for run in runs for role in run.settings["roles"]}
        for role in self.roles.keys() - known:
            raise UsageError(
                f"No run has an endpoint of its own for the role {role!r}. They have: "
                f"{', '.join(sorted(known)) or 'none'}. Other roles pay the agent's prices."
            )

    def over(self, run: Manifest) -> RunSettings:
        stored = run.settings
        roles = {r: _repriced(own, self.roles.get(r)) for r, own in stored["roles"].items()}
        others = self.model_dump(include=set(OtherPrices.model_fields), exclude_none=True)
        if stored["output_price"] and not run.origin.serving:  # A hosted model, beside one's own.
            others.pop("gpu_hour_price", None)
        return RunSettings.parse(_repriced(stored, self) | others | {"roles": roles})


def _repriced(endpoint: Mapping[str, Any], new: TokenPrices | None) -> dict[str, Any]:
    given = new.model_dump(include=set(TokenPrices.model_fields), exclude_none=True) if new else {}
    merged = {**endpoint, **given}
    if given and None in (merged["input_price"], merged["output_price"]):
        raise UsageError("Give an input price and an output price together.")
    return merged
