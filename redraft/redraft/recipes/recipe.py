"""A recipe: the settings of every stage of the pipeline."""

from difflib import get_close_matches
from typing import Annotated, Any, Self, get_args

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from redraft.cluster.slurm_settings import SlurmSettings
from redraft.recipes.task_source import TaskSource
from redraft.stage_names import STAGES, Stage
from redraft.wiring import arex
from redraft.wiring.own_server import OwnServer, OwnServeSettings
from redraft.wiring.teachers import Teacher, Teachers, for_rollouts, overrides
from redraft_core.base.errors import suggest
from redraft_core.loop.settings import Control
from redraft_core.models.roles import with_complete_roles, without_judge
from redraft_core.models.settings import NO_ENDPOINT, Endpoint, Servable
from redraft_core.sandbox.settings import Backend
from redraft_core.settings.base import Commas, Settings
from redraft_core.settings.presets import merge
from redraft_core.settings.traits import ComparedAs, Trait, defining_values
from redraft_core.settings.wording import explain
from redraft_serving.settings import ServeSettings
from redraft_synth.dataset.settings import DatasetSettings
from redraft_synth.expel.settings import ExperienceSettings
from redraft_synth.reflex.settings import ResftSettings, SkillSettings
from redraft_synth.sources.settings import TaskSettings
from redraft_tasks.family import TABLE
from redraft_tasks.registry import TRACKS, family_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_family_defaults
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.settings import SftSettings

LostShare = Annotated[float, Field(ge=0, le=1)]
MOST_LOST = 0.05
_SHARED_WITH_ORPO = {
    *("tasks", "n", "start_index", "shuffle", "split"),  # So that what is held out stays so.
    *("actions", "wording", "backend", "image", "mcp", "packages", "pretrained", "data_root"),
}
_ONLY_TRAINED_ON = "also", "collections", "tables", "families"
_SOURCES = "path", "environments", "envscaler", *_ONLY_TRAINED_ON
_SET_ELSEWHERE = {
    "backend": "Set it at the top of the recipe.",
    "control": "List controls under eval.controls.",
    "spending_cap": "Set it under eval.",
}
_SERVED = "A recipe evaluates the models that it serves; use `redraft eval` for others."


class RecipeRollouts(OwnServer, RunSettings):
    """The settings of all teachers, and the teacher itself if there is only one."""


class RecipeEval(RunSettings):
    controls: Annotated[tuple[Control, ...], Commas] = ("restart", "blind")
    """The controls to run for the trained model: `restart`, `blind` or both. `[]` runs none. A
    strategy that steers by feedback gets no `blind`."""

    @property
    def fitting_controls(self) -> tuple[Control, ...]:
        return tuple(c for c in self.controls if c != "blind" or not self.steers_by_feedback)

    def run_settings(self, backend: Backend) -> RunSettings:
        """What is unset here stays unset."""
        given = self.model_dump(exclude={"controls", "serve"}, exclude_unset=True)
        return RunSettings.parse(given | {"backend": backend})


class TrackSection(RecipeEval):
    serve: OwnServeSettings


def _defining_by_track(tracks: dict[str, Any]) -> dict[str, Any]:
    return {name: defining_values(TrackSection, own) for name, own in tracks.items()}


class RecipeResft(ResftSettings):
    policy: str = ""
    """The name of the teacher whose failures are redone, if there are several."""


class RecipeOrpo(OrpoSettings):
    base_model: str = ""
    """The checkpoint from the stage `train` replaces it."""


class PilotSettings(Settings):
    train_tasks: Annotated[int, Field(ge=2)] = 8
    """How many training tasks `--pilot` takes of each kind, level and folder."""
    eval_tasks: Annotated[int, Field(ge=2)] = 4
    """How many tasks `--pilot` takes of each track."""


class Recipe(Settings):
    backend: Backend = RunSettings.model_fields["backend"].default
    """The sandbox of all stages: `bubblewrap`, `docker` or `apptainer`. With `none`, code that a
    model wrote runs unconfined, with your rights."""
    train_tasks: TaskSource
    """The tasks on which the teacher makes training data."""
    eval_tasks: TaskSource | None = None
    """The held-out tasks on which the base and the trained model are compared."""
    rollouts: RecipeRollouts = RecipeRollouts()
    """How the teacher works on the training tasks, and which model it is. A recipe that names no
    model gets the rule-based stand-in, unless it has `tracks`."""
    teachers: Teachers = Field(default_factory=dict)
    """Several teachers by name, each an endpoint or a checkpoint."""
    max_lost_share: LostShare = MOST_LOST
    """The share of rollouts that may fail twice and be left out of the dataset. One always may.
    With more, the recipe stops."""
    mining: SkillSettings | None = None
    """Add this section to mine skills from the teachers' rollouts on tool tasks."""
    resft: RecipeResft | None = None
    """Add this section to make the dataset from one teacher's successes and from its failures,
    redone with the mined skills."""
    dataset: DatasetSettings = DatasetSettings()
    """Which trajectories and turns become training data."""
    train: SftSettings | None = None
    """The fine-tuning. A recipe without `train`, `eval_tasks` and `tracks` ends with the
    dataset."""
    orpo: RecipeOrpo | None = None
    """Add this section to train the fine-tuned model further on the training tasks, by
    reinforcement learning."""
    serve: OwnServeSettings = OwnServeSettings()
    """How the base and the trained model are served for the evaluation."""
    eval: RecipeEval = RecipeEval()
    """How those models are evaluated."""
    tracks: Annotated[dict[str, dict[str, Any]], ComparedAs(_defining_by_track)] = Field(
        default_factory=dict
    )
    """Benchmarks or folders of tasks to evaluate on, each with the keys in which it differs from
    `eval`, as in `gaia: {seeds: 2}`. `gaia: false` leaves out an inherited track."""
    pilot: PilotSettings = PilotSettings()
    """The size of the sample that `--pilot` runs."""
    slurm: SlurmSettings = SlurmSettings()
    """What the jobs of `--slurm` ask for."""
    expected_minutes: Annotated[dict[Stage, PositiveInt], Trait.OPERATIONAL] = Field(
        default_factory=dict
    )
    """The minutes that each stage took on two CPU cores, which a run prints at its start. A recipe
    that extends this one does not inherit them."""
    iterations: Annotated[NonNegativeInt, Trait.ADDED] = 0
    """The most iterations of self-improvement. In each, the student makes more training data, and
    the base model is trained again."""
    iterations_without_gain: Annotated[PositiveInt, Trait.ADDED] = 1
    """Stop self-improvement after this many iterations in a row without a gain."""
    stopping_tasks: Annotated[TaskSource | None, Trait.ADDED] = None
    """The tasks on which an iteration must gain. Default: the tasks of the dataset's validation
    sources, or for tool tasks the `selection` split."""
    student: Annotated[dict[str, Any], Trait.ADDED] = Field(default_factory=dict)
    """The keys in which the student's own rollouts differ from `rollouts`. Its sampling is that of
    `eval`."""

    @model_validator(mode="before")
    @classmethod
    def _keys_are_in_their_sections(cls, values: Any) -> Any:
        """A stage's own messages name its keys without the section."""
        sections = {
            name: kind.model_fields
            for name, field in cls.model_fields.items()
            for kind in (field.annotation, *get_args(field.annotation))
            if isinstance(kind, type) and issubclass(kind, Settings)
        }
        for key in values if isinstance(values, dict) else ():
            homes = [f"{name}.{key}" for name, keys in sections.items() if key in keys]
            if homes and key not in cls.model_fields:
                raise ValueError(f"'{key}' belongs in a section: {' or '.join(homes)}.")
        return values

    @model_validator(mode="before")
    @classmethod
    def _evaluated_on_what_is_held_out(cls, values: Any) -> Any:
        """With `hold_out`, an `eval_tasks` that names no source has that of `train_tasks`."""
        if not (isinstance(values, dict) and values.get("train")):
            return values
        training, own = values.get("train_tasks"), values.get("eval_tasks", {})
        if not (isinstance(training, dict) and training.get("hold_out") and isinstance(own, dict)):
            return values
        if any(map(own.get, _SOURCES)):
            return values
        shared = {key: training[key] for key in training if key not in _ONLY_TRAINED_ON}
        return values | {"eval_tasks": shared | own}

    @field_validator("tracks", mode="before")
    @classmethod
    def _chosen_tracks(cls, tracks: Any) -> Any:
        """Under Redraft's names for them, which is all that later checks know."""
        if tracks is None:
            return {}
        if not isinstance(tracks, dict):
            raise ValueError("takes each track as a key, such as `gaia: {seeds: 2}` or `gaia: {}`.")
        left_out = {arex.track_name(str(n)) for n, own in tracks.items() if own in (False, "false")}
        for name in left_out - TRACKS.keys():
            if near := get_close_matches(name.lower(), TRACKS, n=1, cutoff=0.8):
                raise ValueError(f"there is no track '{name}'. Did you mean '{near[0]}'?")
        chosen = {}
        for typed, own in tracks.items():
            if (name := arex.track_name(str(typed))) in chosen:
                raise ValueError(f"'{typed}' names {name} a second time. Keep one of the two.")
            if name not in left_out:
                chosen[name] = {} if own in (None, True, "true") else own
        return chosen

    @field_validator("rollouts", "eval")
    @classmethod
    def _nothing_that_would_be_ignored(cls, section: RunSettings, info: Any) -> RunSettings:
        refused = {key: _SET_ELSEWHERE[key] for key in ("backend", "control")}
        if info.field_name == "eval":
            refused |= dict.fromkeys(NO_ENDPOINT, _SERVED)
        for key in refused.keys() & section.model_dump(exclude_defaults=True).keys():
            raise ValueError(f"'{key}' does not belong here. {refused[key]}")
        return section

    @model_validator(mode="after")
    def _stages_agree(self) -> Self:
        if self.train_tasks.share:
            raise ValueError(
                "train_tasks takes no share: it gets what the other sets leave. Remove that key."
            )
        if (self.train is None) == bool(self.eval_tasks or self.tracks):
            raise ValueError(
                "train goes together with eval_tasks or tracks. Add what is missing, or leave "
                "them all out for a dataset alone."
            )
        for name, section in {"eval": self.eval, **self.track_sections()}.items():
            for key in ("actions", "wording") if self.train else ():
                if getattr(self.rollouts, key) != getattr(section, key):
                    raise ValueError(
                        f"rollouts.{key} and {name}.{key} differ, so the model would be evaluated "
                        "in a form that it was not trained in. Set both alike."
                    )
            section.refuse_greedy_restarts(section.controls)
            if "controls" in section.model_fields_set:
                section.refuse_blind_steering(section.controls)
        for name in self.tracks.keys() & set(self.dataset.allow_benchmarks):
            raise ValueError(
                f"dataset.allow_benchmarks lets {name} into the training data, so it would not be "
                "held out. Drop it there or from tracks."
            )
        return self

    @model_validator(mode="after")
    def _strategies_fit_the_tasks(self) -> Self:
        """Now, and not once the training is done."""
        evaluated = ((tasks, self.eval) for tasks in (self.eval_tasks, self.stopping_tasks))
        for tasks, section in (self.train_tasks, self.rollouts), *evaluated:
            if tasks and (section.strategy != "chain" or section.width):
                for family in tasks.task_families or [family_named(TABLE)]:
                    family.check_strategy(section)
        return self

    @model_validator(mode="after")
    def _tracks_set_only_their_own(self) -> Self:
        for name, own in self.tracks.items():
            for key in own.keys() & {*NO_ENDPOINT, "backend", "control", "spending_cap"}:
                raise ValueError(
                    f"tracks.{name}: '{key}' cannot differ from track to track. "
                    f"{_SET_ELSEWHERE.get(key, _SERVED)}"
                )
        if self.tracks and self.eval.data_path:
            raise ValueError("eval.data_path is one track's data. Set it under tracks.NAME.")
        return self

    @model_validator(mode="after")
    def _skills_have_a_policy(self) -> Self:
        if self.resft and not self.mining:
            raise ValueError("resft needs mined skills. Add the section, or `mining: {}`.")
        if self.resft and self.resft.policy not in (self.teachers or [""]):
            raise ValueError(
                f"resft.policy must name a teacher. {suggest(self.resft.policy, self.teachers)}"
            )
        if self.mining and self.mining.allow_benchmarks:
            raise ValueError("mining takes allow_benchmarks from dataset. Set it there.")
        if self.mining and (self.rollouts.skills or self.rollouts.split not in (None, "mining")):
            raise ValueError(
                "skills are mined from the mining split, with no skills given. Remove "
                "rollouts.skills and rollouts.split."
            )
        return self

    @model_validator(mode="after")
    def _orpo_has_a_start_and_skills(self) -> Self:
        if not self.orpo:
            return self
        if not self.train:
            raise ValueError("orpo starts from the checkpoint of train. Add that section.")
        if self.orpo.distillation_weight and self.train_tasks.takes_noise and not self.mining:
            raise ValueError(
                "orpo distils mined skills. Add mining, or set distillation_weight: 0."
            )
        if self.orpo.decontamination.model_dump(exclude_defaults=True):
            raise ValueError(
                "orpo takes its decontamination from the keys of dataset. Set them there."
            )
        for key in self.orpo.rollouts.model_dump(exclude_defaults=True).keys() & _SHARED_WITH_ORPO:
            raise ValueError(
                f"orpo.rollouts takes '{key}' from the recipe's other rollouts. Set it "
                + ("at the top of the recipe." if key == "backend" else "under rollouts.")
            )
        return self

    @model_validator(mode="after")
    def _iterations_have_a_student(self) -> Self:
        if self.iterations and not self.train:
            raise ValueError("iterations start from the checkpoint of train. Add that section.")
        if self.iterations and self.slurm.of("train").nodes > 1:
            raise ValueError(
                "iterations train on one node, and slurm.nodes asks for more. Set it to 1, or "
                "set iterations to 0."
            )
        for key in self.student.keys() & {*NO_ENDPOINT, "backend", "control", "actions", "wording"}:
            raise ValueError(f"student: '{key}' cannot be set for the student alone. Remove it.")
        if self.iterations:
            try:
                self.student_settings()
            except ValidationError as error:
                raise ValueError(f"student: {explain(error)}") from None
        return self

    def student_settings(self) -> RunSettings:
        """The teacher's sampling and concurrency suit another model, on another server."""
        of_the_model = {*Endpoint.model_fields, "concurrency"}
        shared = self.rollouts.model_dump(
            exclude={*of_the_model, *OwnServer.model_fields}, exclude_unset=True
        )
        shared |= self.eval.model_dump(include=of_the_model, exclude_unset=True)
        given = RunSettings.model_validate(merge(shared, self.student) | {"backend": self.backend})
        if family := self.train_tasks.without_rounds:
            given = over_family_defaults(family, given, given.model_fields_set, False)
        return for_rollouts(given).model_copy(update={"model": None})

    def orpo_settings(self, base: str) -> OrpoSettings:
        assert self.orpo
        shared = self.rollouts.model_dump(include=_SHARED_WITH_ORPO, exclude_unset=True)
        own = {"base_model": base, "rollouts": shared | {"backend": self.backend}}
        return OrpoSettings.parse(merge(self.orpo.model_dump(exclude_unset=True), own), "orpo")

    def stages(self, until: Stage | None = None) -> tuple[Stage, ...]:
        last = STAGES.index("eval" if self.train else "dataset")
        reached = STAGES[: min(last, STAGES.index(until) if until else last) + 1]
        optional = {s: getattr(self, s) for s in ("mining", "resft", "orpo")}
        return tuple(s for s in reached if (optional | {"improve": self.iterations}).get(s, True))

    def resft_settings(self) -> ResftSettings | None:
        """With the analyzer that mined the skills, unless it names its own."""
        if not (self.resft and self.mining) or "analyzer" in self.resft.model_fields_set:
            return self.resft
        return self.resft.model_copy(update={"analyzer": self.mining.analyzer})

    def held_out_settings(self, tasks: TaskSource | None = None) -> RunSettings:
        """For `eval_tasks`, unless given others."""
        given, tasks = self.eval.run_settings(self.backend), tasks or self.eval_tasks
        if tasks and (family := tasks.without_rounds):
            given = over_family_defaults(family, given, given.model_fields_set, True)
        return without_judge(given)

    def track_sections(self) -> dict[str, TrackSection]:
        """`eval` with each track's own keys over it. The tracks' defaults are not yet under it."""
        sections, shared = {}, self.eval.model_dump(exclude_unset=True)
        shared["serve"] = self.serve.model_dump(exclude_unset=True)
        for name, own in self.tracks.items():
            try:
                sections[name] = TrackSection.model_validate(merge(shared, own))
            except ValidationError as error:
                raise ValueError(f"tracks.{name}: {explain(error)}") from None
        return sections

    def every_teacher(self) -> dict[str, Teacher]:
        """By the name of its subfolder. One that names no model has that of `rollouts`."""
        teachers = {}
        for name, own in (self.teachers or {"": Teacher()}).items():
            inherited = {"serve"} if own.model or own.base_url else {"serve", "checkpoint"}
            shared = self.rollouts.model_dump(include=inherited, exclude_unset=True)
            teachers[name] = Teacher.parse(merge(shared, own.model_dump(exclude_unset=True)))
        return teachers

    def checkpoints(self) -> list[str]:
        """Those that it serves in any role, apart from the models that it trains."""
        runs: list[RunSettings] = [self.rollouts, *self.track_sections().values()]
        runs += [self.held_out_settings()] if self.eval_tasks else []
        runs += [self.orpo.rollouts] if self.orpo else []
        roles: list[Servable | Teacher] = [*self.every_teacher().values(), self.dataset.reviewer]
        roles += [role for run in runs for role in run.roles.values()]
        roles += [analysis.analyzer for analysis in (self.mining, self.resft) if analysis]
        return [role.checkpoint for role in roles if role.checkpoint]

    def rollout_settings(self) -> dict[str, RunSettings]:
        """For each teacher, by the name of its subfolder."""
        shared, teachers = self.rollouts.model_dump(exclude=set(OwnServer.model_fields)), {}
        for name, teacher in self.every_teacher().items():
            given = RunSettings.parse(shared | {"backend": self.backend} | overrides(teacher, name))
            if family := self.train_tasks.without_rounds:
                given = over_family_defaults(family, given, self.rollouts.model_fields_set, False)
            elif not all(role.model and role.base_url for role in given.roles.values()):
                given = with_complete_roles(given)
            # With benchmarks, the stand-in is no default: they would be paid for to no purpose.
            named = {"model": given.model} if self.tracks else {}
            teachers[name] = for_rollouts(given).model_copy(update=named)
        return teachers


SETTINGS_NAMES = frozenset(
    name
    for kind in (
        Recipe,
        RunSettings,
        TaskSettings,
        DatasetSettings,
        SftSettings,
        OrpoSettings,
        ServeSettings,
        SkillSettings,
        ResftSettings,
        ExperienceSettings,
    )
    for name in kind.model_fields
)
"""Every key that an environment variable may set."""
