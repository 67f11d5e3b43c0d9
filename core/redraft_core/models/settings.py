"""The settings of each role's model."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from redraft_core.base.errors import suggest
from redraft_core.base.nesting import decode_json
from redraft_core.chat.roles import AGENT, ROLES
from redraft_core.settings.base import Settings, split_commas
from redraft_core.settings.traits import ComparedAs, Trait

RULE_BASED = "rule-based"
"""The name of the embedded teacher, which costs nothing."""
RULE_BASED_POLICIES = (RULE_BASED, f"{RULE_BASED}-hasty", f"{RULE_BASED}-timid")
"""On tool tasks, the other two have bad habits."""
NO_ENDPOINT = {"model": None, "base_url": None, "api": "chat", "api_key_env": None}
"""The keys that are not the user's to set where Redraft starts the server, and their defaults."""
FREE_PRICES = {"input_price": 0, "cached_price": 0, "output_price": 0}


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
    """The sampling temperature. If it is unset, the endpoint chooses."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """The threshold of nucleus sampling. If it is unset, the endpoint chooses."""


class TokenPrices(Settings):
    input_price: Annotated[NonNegativeFloat | None, Trait.OPERATIONAL, Trait.JUDGING] = None
    """The price of a million input tokens, in any one currency."""
    cached_price: Annotated[NonNegativeFloat | None, Trait.OPERATIONAL, Trait.JUDGING] = None
    """The price of a million cached input tokens. Default: the input price."""
    output_price: Annotated[NonNegativeFloat | None, Trait.OPERATIONAL, Trait.JUDGING] = None
    """The price of a million output tokens. Reasoning counts as output."""


class Endpoint(TokenPrices, Sampling):
    """One role's model, and how to reach it."""

    model: str | None = None
    """The model's name at the endpoint, or `rule-based` for a stand-in that needs no endpoint."""
    base_url: Annotated[str | None, Trait.OPERATIONAL] = None
    """The endpoint's OpenAI-compatible address, such as `http://127.0.0.1:8000/v1`. Give several to
    spread the calls over copies of one model."""
    api: Literal["chat", "responses"] = "chat"
    """`chat` uses OpenAI's chat completions, and `responses` its Responses API."""
    tool_format: Annotated[Literal["text"] | None, Trait.ADDED] = None
    """`text` writes the tools, their calls and their results into the messages as text. Use it if
    the model's chat template cannot hold them."""
    api_key_env: Annotated[str | None, AfterValidator(key_variable), Trait.OPERATIONAL] = None
    """The name of the environment variable that holds the endpoint's key."""
    max_output_tokens: PositiveInt | None = None
    """The most tokens in one reply. Chat completions get it as `max_tokens`."""
    extra_body: Any = None
    """More fields for each request, as a JSON object such as `{"top_k": 20}`."""
    timeout: Annotated[PositiveFloat, Trait.OPERATIONAL] = 1800
    """How many seconds to wait for one reply."""
    retries: Annotated[int, Field(ge=0), Trait.OPERATIONAL] = 12
    """How often to repeat a request after a temporary error, such as a rate limit. 12 retries take
    six minutes."""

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

    @field_validator("extra_body")
    @classmethod
    def _request_fields(cls, fields: Any) -> dict[str, Any] | None:
        try:
            fields = decode_json(fields) if isinstance(fields, str) else fields
        except ValueError as error:
            raise ValueError(f"is not valid JSON: {error}.") from None
        if fields is not None and not isinstance(fields, dict):
            raise ValueError('must be a JSON object, such as {"top_k": 20}.')
        for key, value in (fields or {}).items():
            if str(key).lower().replace("-", "_") in ("api_key", "authorization"):
                raise ValueError("is stored, so it may hold no key. Use api_key_env.")
            if key == "seed":
                raise ValueError(
                    "a fixed seed would make restarts and --seeds repeat one sample. Remove it."
                )
            if key in ("model", "messages", "input", "tools", "background", "n"):
                raise ValueError(f"'{key}' is Redraft's to set. Remove it.")
            if key == "stream" and not isinstance(value, bool):
                raise ValueError("'stream' must be true or false.")
            if key in ("previous_response_id", "conversation"):
                raise ValueError(
                    f"'{key}' would repeat the history, which every request holds. Remove it."
                )
            if key in ("temperature", "top_p", "max_tokens", "max_output_tokens"):
                setting = key.replace("max_tokens", "max_output_tokens")
                raise ValueError(f"'{key}' has its own setting, {setting}. Use that.")
        return fields or None

    @property
    def addresses(self) -> list[str]:
        return self.base_url.split(",") if self.base_url else []

    @property
    def is_rule_based(self) -> bool:
        return self.model in RULE_BASED_POLICIES


class Servable(Settings):
    """Lets a checkpoint take the place of an endpoint."""

    # The run records the weights' checksum and how they were served, so the folder may move.
    checkpoint: Annotated[str | None, Trait.ADDED, ComparedAs(bool)] = None
    """A checkpoint folder, GGUF file or Hugging Face model, which Redraft serves while it is
    needed. It takes the place of an endpoint."""
    serve: Annotated[dict[str, Any] | None, Trait.OPERATIONAL] = None
    """How to serve that checkpoint. It takes the flags of `redraft serve`, as in
    `serve.server-gpu-ids 1`."""

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_checkpoint(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and values.get("checkpoint")):
            return values
        name = Path(str(values["checkpoint"])).name.removesuffix(".gguf") or "checkpoint"
        if values.get("model") not in (None, name):
            raise ValueError(_two_sources("model"))
        return values | FREE_PRICES | {"model": name}

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        refuse_endpoint_keys(self, ignored={"model"})
        return self


class Role(Servable, Endpoint):
    """The model of a role other than the agent's."""


def refuse_endpoint_keys(settings: Any, ignored: Collection[str] = ()) -> None:
    for key, unset in NO_ENDPOINT.items() if settings.checkpoint else ():
        if key not in ignored and getattr(settings, key, unset) != unset:
            raise ValueError(_two_sources(key))


def _two_sources(key: str) -> str:
    return (
        f"{key} is for an endpoint that already runs, and checkpoint starts its own. "
        "Give one of them, or set the other to null."
    )


class ModelSettings(Endpoint):
    """The agent's endpoint, and the other roles."""

    roles: Annotated[dict[str, Role], Trait.JUDGING] = Field(default_factory=dict)
    """The models of roles other than the agent, such as the judge."""

    @field_validator("roles")
    @classmethod
    def _known_roles(cls, roles: dict[str, Role]) -> dict[str, Role]:
        for role in roles.keys() - ROLES:
            raise ValueError(f"there is no role '{role}'. {suggest(role, ROLES)}")
        return roles

    @property
    def endpoints(self) -> dict[str, Endpoint]:
        return {**self.roles, AGENT: self}


def public_name(model: str) -> str:
    """A local server often names its model by a path of that machine."""
    return Path(model).name if model.startswith(("/", "~")) else model
