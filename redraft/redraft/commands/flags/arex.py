"""The judge's and the summariser's flags, and the others that AREX-2's commands take."""

from typing import Annotated, Any, Literal

from cyclopts import Parameter

from redraft.wiring.arex import with_roles
from redraft_core.base.console import notify
from redraft_core.base.errors import UsageError
from redraft_core.chat.roles import JUDGE
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import merge

_OF_AREX = Parameter(group="Flags of AREX-2")


class JudgeFlags(Settings):
    judge_model: str | None = None
    """The model that judges a research track's answers."""
    judge_base_url: str | None = None
    """The judge's OpenAI-compatible address."""
    judge_api_key_env: str | None = None
    """The name of the environment variable that holds the judge's key."""
    judge_checkpoint: str | None = None
    """A checkpoint that Redraft serves as the judge, in place of an endpoint."""


class RoleFlags(JudgeFlags):
    summary_model: str | None = None
    """The model that reads pages for the agent, and writes notes on a long conversation. Default:
    the agent's."""
    summary_base_url: str | None = None
    """The summariser's address. Default: the agent's."""
    summary_api_key_env: str | None = None
    """The name of the environment variable that holds the summariser's key."""
    mode: Annotated[Literal["refine_summary", "direct", "return"] | None, _OF_AREX] = None
    """`direct` is the same as `--rounds 1`, `refine_summary` changes nothing, and `return` is
    refused."""
    model_name: Annotated[str | None, _OF_AREX] = None
    """The same as `--model`."""
    num_tasks: Annotated[int | None, _OF_AREX] = None
    """The same as `--n`."""
    tokenizer_path: Annotated[str | None, _OF_AREX] = None
    """Ignored, because the endpoint counts the tokens."""
    extra: Annotated[list[str] | None, _OF_AREX, Parameter(allow_leading_hyphen=True)] = None
    """Refused, because it passes arguments to AREX-2's own runner."""


def from_flags(flags: JudgeFlags | None) -> dict[str, Any]:
    given = flags.model_dump(exclude_none=True) if flags else {}
    if given.get("extra") or given.get("mode") == "return":
        raise UsageError(
            "--extra and --mode return reach into AREX-2's own runner, and have no counterpart. "
            "See `redraft eval --help-all` for the settings, such as --rounds and --extra-body."
        )
    if "tokenizer_path" in given:
        notify("Note: no tokenizer is needed, because the endpoint counts the tokens.")
    renamed = {"model": given.get("model_name"), "n": given.get("num_tasks")}
    renamed["rounds"] = 1 if given.get("mode") == "direct" else None
    settings = with_roles(renamed, given)
    served = {"roles": {JUDGE: {"checkpoint": given.get("judge_checkpoint")}}}
    return merge(settings, served) if "judge_checkpoint" in given else settings
