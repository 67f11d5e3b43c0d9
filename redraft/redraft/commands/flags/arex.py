"""The judge's and the summariser's flags, and the others that AREX-2's commands take."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from redraft.wiring.arex import with_roles
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge


class JudgeFlags(Settings):
    judge_model: str | None = None
    """The model that judges a research track's answers."""
    judge_base_url: str | None = None
    """The judge's address."""
    judge_api_key_env: str | None = None
    """The variable that holds the judge's key."""
    judge_checkpoint: str | None = None
    """A checkpoint that Redraft serves as the judge, in place of an endpoint."""


class RoleFlags(JudgeFlags):
    summary_model: str | None = None
    """The model that reads pages and writes notes. Default: the agent's."""
    summary_base_url: str | None = None
    """Its address. Default: the agent's."""
    summary_api_key_env: str | None = None
    """The variable that holds its key."""
    mode: Literal["refine_summary", "direct", "return"] | None = None
    """As in AREX-2: `direct` is --rounds 1, and `refine_summary` the default."""
    model_name: Annotated[str | None, Parameter(show=False)] = None
    num_tasks: Annotated[int | None, Parameter(show=False)] = None
    tokenizer_path: Annotated[str | None, Parameter(show=False)] = None
    extra: Annotated[list[str] | None, Parameter(show=False, allow_leading_hyphen=True)] = None


def from_flags(flags: JudgeFlags | None) -> dict[str, Any]:
    given = flags.model_dump(exclude_none=True) if flags else {}
    if given.get("extra") or given.get("mode") == "return":
        raise UsageError(
            "--extra and --mode return reach into AREX-2's own runner, and have no counterpart. "
            "See `redraft eval --help` for the settings, such as --rounds and --extra-body."
        )
    if "tokenizer_path" in given:
        notify("Note: no tokenizer is needed, because the endpoint counts the tokens.")
    renamed = {"model": given.get("model_name"), "n": given.get("num_tasks")}
    renamed["rounds"] = 1 if given.get("mode") == "direct" else None
    settings = with_roles(renamed, given)
    served = {"roles": {JUDGE: {"checkpoint": given.get("judge_checkpoint")}}}
    return merge(settings, served) if "judge_checkpoint" in given else settings
