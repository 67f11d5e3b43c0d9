"""The part of a run's settings that only one kind of task reads."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from redraft_core.config import HUB_NAME, Settings, split_commas
from redraft_core.faults import fault_weights

Confidence = Annotated[float, Field(ge=0, le=100)]
Split = Literal["mining", "selection", "evaluation"]
UserKind = Literal["plain", "vague", "contradictory", "digressive"]
Condition = Literal["clean", "tool-noise", "user-noise", "both"]
Commas = BeforeValidator(split_commas)


def _known_faults(faults: tuple[str, ...]) -> tuple[str, ...]:
    fault_weights(faults)
    return faults


def _requirements(value: Any) -> list[str]:
    """The comma in `numpy>=2,<3` starts no new one."""
    listed = re.split(r",(?![<>=!~]|[^][]*\])", ",".join(split_commas(value)).replace(" ", ""))
    for each in filter(None, listed):
        if not re.fullmatch(r"[^\W_][\w.-]*(\[[\w,.-]+\])?(,?[<>=!~]=?[\w.*+]+)*", each):
            raise ValueError("takes names with versions, such as timm==1.0, and no paths or URLs.")
    return sorted(set(filter(None, listed)))


def _hub_names(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(map(HUB_NAME.fullmatch, names)):
        raise ValueError("takes Hugging Face models as OWNER/NAME.")
    return tuple(sorted(set(names)))


class ToolSettings(Settings):
    noise: Annotated[float, Field(ge=0, le=1)] = 0
    """On tool tasks, the chance that a call meets an injected fault."""
    faults: Annotated[tuple[str, ...], Commas, AfterValidator(_known_faults)] = ("transient",)
    """Fault families, or the groups `transient`, `hard` and `all`. Each may end in =WEIGHT."""
    fault_logs: Path | None = None
    """A JSONL file of your own tools' returns, to which the transient families are fitted."""
    noise_seed: NonNegativeInt = 0
    """Another one gives other faults and users."""
    user_noise: Annotated[tuple[UserKind, ...], Commas] = ()
    """The simulated users to draw from. They are rule-based, unless --roles.user.model is set."""
    conditions: Annotated[tuple[Condition, ...], Commas] = ()
    """Default: in `eval`, clean and each noise on its own; otherwise all noise at once."""
    split: Split | Literal["all"] | None = None
    """Which tool tasks to take. Default: `evaluation` in `eval`, and otherwise `mining`."""
    mcp: Annotated[tuple[Path, ...], Commas] = ()
    """The files that describe your MCP servers, which run with your rights."""


class CodingSettings(Settings):
    baseline_first: bool | None = None
    """Ask for a simple baseline first. Default: in `synth rollouts`, except for research."""
    cpus: PositiveInt = 1
    """Cores for a coding agent's command, if the machine has that many."""
    memory_gib: PositiveFloat = 4
    """Memory for a coding agent's command, if the machine has that much."""
    disk_gib: PositiveFloat = 4
    """The size of a coding agent's workspace."""
    command_seconds: PositiveInt = 3600
    """The longest time-out that a coding agent may give a command."""
    gpu_ids: Annotated[tuple[NonNegativeInt, ...], Commas] = ()
    """GPUs as nvidia-smi numbers them, such as 0,1. Each command gets one to itself."""
    network: bool = False
    """Let a coding agent's commands use the network. Reports say so."""
    packages: Annotated[tuple[str, ...], BeforeValidator(_requirements)] = ()
    """Python packages for its commands, such as sentencepiece==0.2, from `redraft download`."""
    pretrained: Annotated[tuple[str, ...], Commas, AfterValidator(_hub_names)] = ()
    """Hugging Face models that its commands can load by name, from `redraft download`."""


class ResearchSettings(Settings):
    profile: Literal["auto", "refine-equal", "default"] = "auto"
    """A research track's defaults: `refine-equal`, unless this is `default`."""
    accept_at: Confidence = 95
    """The confidence at which an answer ends the case."""
    plausible_at: Confidence = 90
    """The confidence from which a review audits the answer, instead of looking elsewhere."""
    review_tokens: PositiveInt | None = None
    """Longest review."""
    search: Literal["serper", "searxng", "corpus"] | None = None
    """Default: the corpus if there is one, then Serper if it has a key, then SearXNG."""
    pages: Literal["jina", "direct", "corpus"] | None = None
    """Default: the corpus if there is one, then Jina if it has a key, then direct HTTP."""
    searxng_url: str | None = None
    """The address of a SearXNG server."""
    corpus: Path | None = None
    """A folder of documents to search and read, in place of the web."""
    replay: Path | None = None
    """An earlier run, whose stored results stand in for the web."""
    allow_hosts: Annotated[tuple[str, ...], Commas] = ()
    """Private hosts that `visit` may reach, as HOST or HOST:PORT."""
    code_interpreter: bool | None = None
    """Offer a sandboxed Python tool. Default: for HLE alone."""
    prompt_file: Path | None = None
    """Replaces the task's prompt. It must hold {question}."""
    judge_prompt_file: Path | None = None
    """Replaces the judge's prompt. It must hold {answer} and {response}, and may use {question}."""


def noise_in_words(stored: Mapping[str, Any]) -> str:
    """From settings as a run or a skill library keeps them."""
    tools = f"{stored['noise']:g} of {','.join(stored['faults'])}" if stored["noise"] else ""
    users = f"{','.join(stored['user_noise'])} users" if stored["user_noise"] else ""
    return "; ".join(filter(None, [tools, users])) or "none"
