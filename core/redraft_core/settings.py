"""What defines an endpoint and a run."""

import math
import re
from collections.abc import Collection, Mapping, Sequence, Set
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from redraft_core.config import Settings, split_commas
from redraft_core.errors import UsageError, suggest
from redraft_core.files import LIBRARY, checksum
from redraft_core.nesting import decode_json
from redraft_core.stopping import StoppingRule
from redraft_core.track_settings import CodingSettings, ResearchSettings, ToolSettings

Backend = Literal["bubblewrap", "docker", "apptainer", "none"]
Control = Literal["restart", "blind"]
Count = Annotated[int, Field(gt=0, le=100_000)]

IMAGE = "redraft-ml"
DATA_ROOT = Path("data")
AGENT = "agent"
"""The role of the model that works on the task."""
SUMMARISER, REVIEWER, JUDGE = "summariser", "reviewer", "judge"
USER, ANALYZER = "user", "analyzer"
ROLES = frozenset({SUMMARISER, REVIEWER, JUDGE, USER, ANALYZER})
RULE_BASED = "rule-based"
"""The name of the embedded teacher, which costs nothing."""
RULE_BASED_POLICIES = (RULE_BASED, f"{RULE_BASED}-hasty", f"{RULE_BASED}-timid")
"""On tool tasks, the other two have bad habits."""

_OPERATIONAL = {
    "base_url",
    "api_key_env",
    "timeout",
    "retries",
    "input_price",
    "cached_price",
    "output_price",
    "search_price",
    "gpu_hour_price",
    "gpu_count",
    "spending_cap",
    "concurrency",
    "ray",
    "port",
    "server_cores",
    "slots",
    "llama_program",
    "cpu_dtype",
    "save_steps",
    "data_root",
    "data_path",
    "searxng_url",
    "mcp",
    "fault_logs",
}
_ADDED = {"tool_format", "wording", "levels", "checkpoint", "gguf_type", "serve"}
"""Settings that came after format 1. While unset, they leave a stored experiment as it was."""


def defining(settings: Mapping[str, Any], ignored: Set[str] = frozenset()) -> dict[str, Any]:
    """The settings that define an experiment. The others may change when it resumes."""
    if "gpu_ids" in settings:  # Which ones does not matter.
        settings = {**settings, "gpu_ids": bool(settings["gpu_ids"])}
    return {
        key: defining(value) if isinstance(value, dict) and key != "extra_body" else value
        for key, value in settings.items()
        if key not in _OPERATIONAL | ignored and (value is not None or key not in _ADDED)
    }


def reported_budgets(rounds: Sequence[int]) -> Sequence[int]:
    """Those listed, or all up to a lone one."""
    return rounds if len(rounds) > 1 else range(1, rounds[0] + 1)


def key_variable(name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
        raise ValueError("takes a variable's name in capitals, such as MODEL_KEY, not the key.")
    return name


def _plain_address(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must look like http://HOST:PORT/v1 or https://HOST/v1.")
    if "@" in parts.netloc or parts.query:
        raise ValueError("is stored, so it may hold no key or query. Use api_key_env.")
    return parts.geturl().rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")


class Sampling(Settings):
    temperature: Annotated[float, Field(ge=0)] | None = None
    """Sampling temperature. Unset, the endpoint chooses."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Nucleus sampling threshold."""


class TokenPrices(Settings):
    input_price: NonNegativeFloat | None = None
    """The price of a million input tokens."""
    cached_price: NonNegativeFloat | None = None
    """The price of a million cached input tokens. Unset, the input price."""
    output_price: NonNegativeFloat | None = None
    """The price of a million output tokens, which include the reasoning."""


class OtherPrices(Settings):
    search_price: NonNegativeFloat | None = None
    """The price of one search."""
    gpu_hour_price: NonNegativeFloat | None = None
    """The price of one GPU for an hour, for a model that you serve yourself."""
    gpu_count: PositiveInt | None = None
    """The GPUs that a run holds. Default: those of a server of Redraft's, and --gpu-ids."""


class Endpoint(TokenPrices, Sampling):
    """One role's model, and how to reach it."""

    model: str | None = None
    """The model's name at the endpoint, or `rule-based` for the embedded teacher."""
    base_url: str | None = None
    """An OpenAI-compatible address, such as http://127.0.0.1:8000/v1. Several are replicas."""
    api: Literal["chat", "responses"] = "chat"
    """OpenAI's chat completions, or its Responses API."""
    tool_format: Literal["text"] | None = None
    """`text` writes tools, calls and results into the messages, if the template loses them."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the key."""
    max_output_tokens: PositiveInt | None = None
    """Longest reply, sent as `max_tokens` to chat completions."""
    extra_body: Any = None
    """Further request fields as a JSON object, such as {"top_k": 20}."""
    timeout: PositiveFloat = 1800
    """Seconds to wait for one reply."""
    retries: Annotated[int, Field(ge=0)] = 12
    """How often a request is repeated after a passing fault. 12 times take six minutes."""

    @model_validator(mode="before")
    @classmethod
    def _api_of_the_address(cls, values: Any) -> Any:
        url = values.get("base_url") if isinstance(values, dict) else None
        if url and any(each.rstrip("/").endswith("/responses") for each in split_commas(url)):
            return {**values, "api": "responses"}
        return values

    @field_validator("base_url", mode="before")
    @classmethod
    def _plain_addresses(cls, urls: Any) -> str | None:
        if urls is None:
            return None
        each = " ".join(split_commas(urls)).split() or [""]
        return ",".join(dict.fromkeys(map(_plain_address, each)))

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        return key_variable(name)

    @field_validator("extra_body")
    @classmethod
    def _request_fields(cls, fields: Any) -> dict[str, Any] | None:
        try:
            fields = decode_json(fields) if isinstance(fields, str) else fields
        except ValueError as error:
            raise ValueError(f"is not valid JSON: {error}.") from None
        if fields is not None and not isinstance(fields, dict):
            raise ValueError('must be a JSON object, such as {"top_k": 20}.')
        for key in fields or ():
            if str(key).lower().replace("-", "_") in ("api_key", "authorization"):
                raise ValueError("is stored, so it may hold no key. Use api_key_env.")
            if key == "seed":
                raise ValueError("a fixed seed would make restarts and --seeds repeat one sample.")
            if key in ("model", "messages", "input", "tools", "background", "n"):
                raise ValueError(f"'{key}' is Redraft's to set.")
            if key == "stream" and not isinstance((fields or {})[key], bool):
                raise ValueError("'stream' must be true or false.")
            if key in ("previous_response_id", "conversation"):
                raise ValueError(f"'{key}' would repeat the history, which every request holds.")
            if key in ("temperature", "top_p", "max_tokens", "max_output_tokens"):
                setting = key.replace("max_tokens", "max_output_tokens")
                raise ValueError(f"'{key}' has its own setting, {setting}.")
        return fields or None

    @property
    def addresses(self) -> list[str]:
        return self.base_url.split(",") if self.base_url else []

    @property
    def is_rule_based(self) -> bool:
        return self.model in RULE_BASED_POLICIES


def public_name(model: str) -> str:
    """A local server often names its model by a path of that machine."""
    return Path(model).name if model.startswith(("/", "~")) else model


class RunSettings(
    ToolSettings, ResearchSettings, CodingSettings, StoppingRule, OtherPrices, Endpoint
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
