"""Traits of settings."""

from collections.abc import Mapping, Set
from typing import Any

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
