"""Has the analyzer revise the rules, once for each pair and for each batch of successes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from redraft_core.base.console import counted, notify, progress
from redraft_core.base.errors import Failure
from redraft_core.chat.roles import AGENT
from redraft_core.models.settings import Endpoint, Role
from redraft_core.runner.batch import Batch
from redraft_core.runner.run import run_all
from redraft_core.store.events import OVERFLOW
from redraft_core.store.record import replay
from redraft_core.store.run import MANIFEST, cases
from redraft_core.store.trajectory import Trajectory
from redraft_synth.expel.distillation import Distillation
from redraft_synth.expel.settings import ExperienceSettings
from redraft_synth.reflex.questions import TRIES
from redraft_synth.reflex.runs import Runs
from redraft_synth.reflex.stages import check_analyzer, with_analyzer
from redraft_tasks.families.tools.baselines.experience import Rule
from redraft_tasks.settings import RunSettings

REVISIONS_IN_A_RUN = 16
"""A run is named by all that it reads, so more tasks reuse the runs before the first change."""


def with_policy_as_analyzer(
    settings: ExperienceSettings, policy: RunSettings
) -> ExperienceSettings:
    """Unless it names a model of its own. Its sampling may still differ from the policy's."""
    if _is_policy(settings.analyzer) and not policy.is_rule_based:
        return settings
    return with_analyzer(settings, [policy])


def _is_policy(analyzer: Role) -> bool:
    return not (analyzer.model or analyzer.base_url or analyzer.checkpoint)


class RuleWriter:
    def __init__(self, own: ExperienceSettings, policy: Batch, runs: Runs, folder: Path) -> None:
        self._own, self._runs, self._folder = own, runs, folder
        keys, agent = set(Endpoint.model_fields), policy.sources[AGENT]
        is_policy = _is_policy(own.analyzer)
        values = policy.settings.model_dump(include={"spending_cap", *(keys if is_policy else ())})
        values |= own.analyzer.model_dump(include=keys, exclude_unset=is_policy)
        self.settings = RunSettings.parse(values | {"calls_per_round": TRIES})
        self._source = agent if is_policy else runs.wiring.source(own.analyzer, agent)

    async def check(self) -> None:
        """Before any episode is paid for."""
        if not _is_policy(self._own.analyzer):
            await check_analyzer(self._own, self._runs.meter.cap)
        for earlier in self._folder.glob(f"*/{MANIFEST}"):
            self._runs.meter.count(earlier.parent, self.settings)

    async def distil(self, *kinds: Sequence[str]) -> tuple[list[Rule], int]:
        """The rules, and the number of revisions that got no usable answer."""
        size, total = REVISIONS_IN_A_RUN, sum(map(len, kinds))
        parts = [own[at : at + size] for own in kinds for at in range(0, len(own), size)]
        rules, asked, unusable = list[Rule](), 0, 0
        with progress("revisions of the rules", total) as advance:
            for number, part in enumerate(parts, 1):
                task = Distillation(part, rules, self._own.max_rules, advance)
                state = await self._play(
                    task, self._folder / f"{number:03}-{task.info.id}", advance
                )
                rules, asked = list(task.rules_in(state)), asked + len(part)
                unusable += sum(ended.candidate is None for ended in state.rounds)
                said = f"{unusable} of {counted(asked, 'revision')} got no usable answer"
                if unusable == asked >= min(total, TRIES):
                    fix = f"Read and remove {self._folder}, and take another analyzer"
                    raise Failure(str(self.settings.model), f"{said}. {fix}.")
        if unusable:
            notify(f"Warning: {said}. See {self._folder}.")
        return rules, unusable

    async def _play(
        self, task: Distillation, folder: Path, advance: Callable[[], None]
    ) -> Trajectory:
        settings = self.settings.model_copy(update={"rounds": (len(task.materials),)})
        tasks, model = {self._folder.name: [task]}, str(settings.model)
        batch = self._runs.wiring.batch(tasks, settings, folder, self._source, is_derived=True)
        (case,) = cases(folder, batch.manifest)
        for _ in replay(case.folder)[0].rounds:
            advance()
        await run_all([batch], self._runs.meter)
        state, result = replay(case.folder)[0], case.result()
        # Later revisions build on these, so none may be left out.
        if result and result.status == "failed":
            raise Failure(model, f"{result.ending.removesuffix('.')}. The same command resumes.")
        if state.ending == OVERFLOW:
            raise Failure(
                model,
                "the episodes do not fit its context. Lower --successes-per-batch, or give it a "
                f"longer context and remove {folder}.",
            )
        return state
