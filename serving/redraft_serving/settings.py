"""Settings for a model server. Their names differ from a run's, as both are read from REDRAFT_*."""

import ipaddress
import re
import shlex
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, field_validator

from redraft_core.models.settings import key_variable
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.traits import Trait

Port = Annotated[int, Field(ge=0, le=65535)]
EngineName = Literal["vllm", "transformers", "llama.cpp"]
GgufType = Literal["f16", "q8_0", "q4_0"]
Dtype = Literal["float32", "bfloat16"]
LOOPBACK = "127.0.0.1"
NO_PARSER = "none"
MOST_TOKENS = 2**24
_RESERVED_FLAGS = (
    *("--api-key", "--config", "--data-parallel-size", "--default-chat-template-kwargs", "--grpc"),
    *("--host", "--lora-modules", "--max-model-len", "--middleware", "--model", "--port"),
    *("--quantization", "--served-model-name", "--tensor-parallel-size", "--uds"),
    *("--override-generation-config", "--reasoning-parser", "--tool-call-parser"),
    *("-dp", "-q", "-tp"),
)


def flags_in(arguments: str) -> list[str]:
    """As vLLM reads them, to which --a_b.c=1 sets a part of --a-b."""
    words = (word for word in shlex.split(arguments) if re.match("--?[a-zA-Z]", word))
    return [re.split("[=.]", word)[0].replace("_", "-") for word in words]


def value_in(arguments: str, flag: str) -> str | None:
    """What follows the last such flag."""
    words = [part for word in shlex.split(arguments) for part in word.split("=", 1)]
    values = [value for word, value in pairwise(words) if word.replace("_", "-") == flag]
    return values[-1] if values else None


class ServeSettings(Settings):
    engine: EngineName | Literal["fastest"] | None = None
    """The program that serves the model. Default: `vllm` with a GPU, and otherwise `transformers`.
    `fastest` also takes `llama.cpp` on a CPU, where it can."""
    host: str = LOOPBACK
    """The IP address to listen on. Any but a loopback address needs `server-key-env`."""
    port: Annotated[Port, Trait.OPERATIONAL] = 8000
    """The port to listen on. 0 takes a free one."""
    server_key_env: Annotated[str | None, AfterValidator(key_variable)] = None
    """The name of an environment variable that holds a key. Every request must then bring that
    key."""
    context_length: Annotated[int, Field(ge=256, le=MOST_TOKENS)] | None = None
    """The most tokens in a request and its reply together. Default: the model's own limit, or under
    llama.cpp at most `cache-tokens`."""
    cache_tokens: Annotated[int, Field(ge=1024, le=MOST_TOKENS)] = 16384
    """How many tokens transformers holds for a batch of requests, and llama.cpp for each one."""
    cpu_dtype: Annotated[Dtype | None, Trait.OPERATIONAL] = None
    """The number format of transformers on a CPU. Default: `bfloat16` if the processor has
    instructions for it, and otherwise `float32`."""
    slots: Annotated[int, Field(ge=1, le=256), Trait.OPERATIONAL] = 4
    """How many requests llama.cpp works on at once."""
    gguf_type: Annotated[GgufType | None, Trait.ADDED] = None
    """The number format in which a checkpoint is converted for llama.cpp. Default: `f16`."""
    llama_program: Annotated[str | None, Trait.OPERATIONAL] = None
    """The path of `llama-server`. Default: the one on `PATH`."""
    server_gpu_ids: Annotated[tuple[NonNegativeInt, ...], Commas] = ()
    """The server's GPUs, as `nvidia-smi` numbers them, such as `0,1`. Default: all that are
    visible."""
    server_cores: Annotated[NonNegativeInt | None, Trait.OPERATIONAL] = None
    """How many CPU cores to reserve for the server, away from the agent's commands. 0 reserves
    none. Default: up to 8 for each of vLLM's GPUs."""
    tensor_parallel: PositiveInt | None = None
    """How many GPUs share one copy of the model. Default: the fewest that hold four requests of
    full length."""
    data_parallel: PositiveInt | None = None
    """How many copies of the model to run. Default: as many as the GPUs hold."""
    quantization: Literal["fp8"] | None = None
    """`fp8` quantises the weights as they load. A checkpoint that is already quantised does not
    need it."""
    tool_parser: str | None = None
    """The name of vLLM's parser for tool calls, or `none`. Default: the one for the model's family,
    if it is a Qwen."""
    reasoning_parser: str | None = None
    """The name of vLLM's parser for reasoning, or `none`. Default: the one for the model's family,
    if it is a Qwen."""
    vllm_program: str | None = None
    """The path of `vllm` in another Python environment. Default: the one in this environment, or
    else on `PATH`."""
    vllm_args: Annotated[str, Field(max_length=10_000)] = ""
    """More flags for `vllm serve`, as in `--vllm-args="--kv-cache-dtype fp8"`."""
    check_memory: bool = True
    """Refuse to start if the model is estimated not to fit in memory. `=false` starts anyway."""
    check_probes: bool = True
    """Stop the server if it fails one of Redraft's trial requests. With `=false` it goes on, and
    reports carry a warning."""
    draft_tokens: Annotated[int, Field(ge=0, le=8), Trait.ADDED] = 0
    """For speculative decoding under vLLM: how many tokens the model's multi-token prediction layer
    drafts at each step, such as 3. 0 turns it off."""

    @field_validator("host")
    @classmethod
    def _address(cls, host: str) -> str:
        try:
            return str(ipaddress.ip_address(LOOPBACK if host == "localhost" else host.strip("[]")))
        except ValueError:
            raise ValueError("must be an IP address of this machine, or 0.0.0.0 for all.") from None

    @field_validator("server_gpu_ids")
    @classmethod
    def _each_once(cls, gpus: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(gpus))

    @field_validator("vllm_args")
    @classmethod
    def _none_reserved(cls, arguments: str) -> str:
        if "\0" in arguments:
            raise ValueError("may hold no NUL character.")
        for flag in flags_in(arguments):
            if "--hf-token".startswith(flag):
                raise ValueError("are stored with each run, so they may hold no key. Set HF_TOKEN.")
            for reserved in _RESERVED_FLAGS:
                if reserved.startswith(flag):  # vLLM takes any beginning of a flag for the whole.
                    raise ValueError(f"{reserved} is Redraft's to set. See `redraft serve --help`.")
        return arguments
