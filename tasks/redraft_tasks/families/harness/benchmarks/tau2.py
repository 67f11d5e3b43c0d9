"""τ²-bench."""

import os
from pathlib import Path

from redraft_core.chat.roles import JUDGE, USER
from redraft_tasks.families.harness.catalogue import HarnessSpec

_DOMAINS = {"airline": 50, "retail": 114, "telecom": 114}


class Tau2(HarnessSpec):
    def environment(self, scratch: Path) -> dict[str, str]:
        own = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}  # Or importing it fetches a list of prices.
        if data := os.environ.get("TAU2_DATA_DIR"):
            own["TAU2_DATA_DIR"] = str(Path(data).absolute())
        return own


SPEC = Tau2(
    "tau2",
    "τ²-bench's airline, retail and telecom, run by your installation of its harness.",
    variable="TAU2_BENCH",
    set_up="your clone of sierra-research/tau2-bench, at a2c0247, with `uv sync` done "
    "(PyPI's `tau2` is an unrelated package)",
    checked="tau2-bench 1.0.1 at a2c0247",
    sizes=_DOMAINS,
    groups={},
    parts={domain: (1, {domain: 1}) for domain in _DOMAINS},
    on_unusable="Here that is 0. "
    "`tau2 run` would retry and then leave them out, so it may show more",
    roles=dict.fromkeys((USER, JUDGE), "gpt-4.1-2025-04-14"),
    takes_noise=True,
    defaults={"temperature": 0},  # The harness's own.
)
