"""The Berkeley Function Calling Leaderboard."""

from collections.abc import Collection
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.models.http import read_key
from redraft_tasks.families.harness.catalogue import HarnessSpec
from redraft_tasks.reports import FamilyReport, RunView

SEARCH_KEY = "SERPAPI_API_KEY"

_SIMPLE = {"simple_python": 400, "simple_java": 100, "simple_javascript": 50}
_SEVERAL = dict.fromkeys(("multiple", "parallel", "parallel_multiple"), 200)
_LIVE = {
    "live_simple": 258,
    "live_multiple": 1053,
    "live_parallel": 16,
    "live_parallel_multiple": 24,
}
_TURNS = {f"multi_turn_{k}": 200 for k in ("base", "miss_func", "miss_param", "long_context")}
_SEARCH = {"web_search_base": 100, "web_search_no_snippet": 100}
_MEMORY = {"memory_kv": 155, "memory_vector": 155, "memory_rec_sum": 155}
_ALL_NON_LIVE = _SIMPLE | _SEVERAL | {"irrelevance": 240}
_ALL_LIVE = _LIVE | {"live_irrelevance": 884, "live_relevance": 16}


class Bfcl(HarnessSpec):
    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        memories = [task.source for task in run.scores(1) if task.id.startswith("memory")]
        if len(set(memories)) < len(memories):
            report.warnings.append(
                "the intervals of the memory rows hold for these few scenarios, not for others"
            )

    def environment(self, scratch: Path) -> dict[str, str]:
        # As `bfcl generate` sets it, against crashes of its vector store.
        return {"BFCL_PROJECT_ROOT": str(scratch), "TOKENIZERS_PARALLELISM": "false"}

    def keys(self, categories: Collection[str]) -> dict[str, str]:
        if _SEARCH.keys().isdisjoint(categories):
            return {}
        try:
            return {SEARCH_KEY: read_key(SEARCH_KEY)}
        except UsageError as error:
            raise UsageError(
                f"BFCL's web search needs SerpAPI. {error} Or run a subset: "
                "--tasks single_turn,multi_turn,memory."
            ) from None


SPEC = Bfcl(
    "bfcl",
    "Berkeley Function Calling Leaderboard v4, run by your installation of its harness.",
    variable="BFCL_EVAL",
    set_up="a virtual environment of its own, "
    "with `pip install bfcl-eval==2026.3.23 soundfile` done",
    checked="bfcl-eval 2026.3.23",
    sizes=_ALL_NON_LIVE | _ALL_LIVE | _TURNS | _SEARCH | _MEMORY,
    groups={
        "non_live": [*_ALL_NON_LIVE],
        "live": [*_ALL_LIVE],
        "single_turn": [*_ALL_NON_LIVE, *_ALL_LIVE],
        "multi_turn": [*_TURNS],
        "web_search": [*_SEARCH],
        "memory": [*_MEMORY],
        "agentic": [*_SEARCH, *_MEMORY],
    },
    parts={
        "non-live": (10, dict.fromkeys(_SIMPLE, 1) | dict.fromkeys(_SEVERAL, 3)),
        "live": (10, _LIVE),
        "irrelevance": (10, {"irrelevance": 1, "live_irrelevance": 1}),
        "multi-turn": (30, _TURNS),
        "web search": (20, _SEARCH),
        "memory": (20, _MEMORY),
    },
    on_unusable="BFCL grades the endpoint's refusal as the answer, which passes in irrelevance",
    runs_replies=True,  # It passes calls to Python's `eval`, except in the single-turn categories.
    single_turn=[*_ALL_NON_LIVE, *_ALL_LIVE],
    loads_models=True,
    defaults={"temperature": 0.001},  # The harness's own.
)
