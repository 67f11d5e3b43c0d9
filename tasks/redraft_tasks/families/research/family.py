"""Questions that are answered by searching and reading."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast
from urllib.request import getproxies

from redraft_core.base.console import notify
from redraft_core.chat.roles import JUDGE, REVIEWER, SUMMARISER
from redraft_core.loop.settings import StrategyName
from redraft_core.loop.task import Task
from redraft_core.models.roles import variable_if_set
from redraft_core.store.run import MANIFEST
from redraft_tasks.families.research.settings import ResearchTrackSettings
from redraft_tasks.family import RESEARCH, Family, Track, TrackSpec
from redraft_tasks.reports import FamilyReport, RunView
from redraft_tasks.training import TrainingRules


class Research(Family[ResearchTrackSettings]):
    roles = frozenset({SUMMARISER, REVIEWER, JUDGE})
    wants_baseline = runs_commands = False
    rank_name = "confidence"

    @property
    def training(self) -> TrainingRules:
        from redraft_tasks.families.research.scoring import ResearchTraining

        return ResearchTraining(if_below_100="wrong_answer", ranks_are_confidence=True)

    def unused(self, stored: Mapping[str, Any]) -> set[str]:
        sandbox = set() if stored["code_interpreter"] else {"backend", "image"}
        return super().unused(stored) - {f"roles.{SUMMARISER}"} | sandbox  # It also reads pages.

    def why_not(self, strategy: StrategyName) -> str | None:
        if strategy == "parallel":
            return None
        return "their only feedback is the agent's own confidence, and a review already steers"

    def defaults(self, given: ResearchTrackSettings) -> dict[str, Any]:
        return {} if given.profile == "default" else super().defaults(given)

    def resolve(
        self, settings: ResearchTrackSettings, spec: TrackSpec, is_evaluation: bool
    ) -> ResearchTrackSettings:
        from redraft_tasks.families.research.sources import chosen_sources

        usual_key = variable_if_set("MODEL_API_KEY") if settings.base_url else None
        decided = {
            "profile": "default" if settings.profile == "default" else "refine-equal",
            "api_key_env": settings.api_key_env or usual_key,
            **chosen_sources(settings),
        }
        if settings.code_interpreter is None:
            decided["code_interpreter"] = spec.defaults.get("code_interpreter", False)
        if settings.replay and (settings.replay / spec.name / MANIFEST).exists():
            decided["replay"] = settings.replay / spec.name
        return settings.model_copy(update=decided)

    @asynccontextmanager
    async def open(
        self, track: Track, settings: ResearchTrackSettings, only_grades: bool
    ) -> AsyncIterator[Sequence[Task]]:
        from redraft_tasks.families.research.asking.task import AskedQuestion, AskedTask
        from redraft_tasks.families.research.task import ResearchTask, open_resources

        async with open_resources(track.spec, track.revision, settings, only_grades) as resources:
            yield [
                (AskedTask if isinstance(row, AskedQuestion) else ResearchTask)(row, resources)
                for row in track.rows
            ]

    async def check_services(
        self, runs: Sequence[tuple[ResearchTrackSettings, Sequence[Task]]]
    ) -> None:
        """Sends one request to each search engine."""
        from redraft_tasks.families.research.task import ResearchTask

        is_direct = any(settings.pages in ("direct", "jina") for settings, _ in runs)
        proxied = {"http", "https"} & (proxies := getproxies()).keys()
        if is_direct and len(proxied) == 1 and "all" not in proxies:
            notify(
                "Warning: only one of HTTP_PROXY and HTTPS_PROXY is set. Without a network, pages "
                "of the other kind would look dead to the agent."
            )
        engines = {}
        for settings, tasks in runs:
            if not settings.corpus:
                sources = cast(ResearchTask, tasks[0]).resources.sources
                engines[settings.search, settings.searxng_url] = sources.search
        for engine in filter(None, engines.values()):
            await engine.search("water", False)

    def report(self, run: RunView) -> FamilyReport:
        from redraft_tasks.families.research.report import report

        return report(run)


FAMILY = Research(RESEARCH, ResearchTrackSettings)
