"""Finds, before anything is paid for, what would otherwise stop a late stage of a recipe."""

import asyncio
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from redraft.recipes.plans import (
    BASE,
    HELD_OUT,
    REINFORCED,
    STOPPING,
    TRAINING,
    benchmark_plans,
    checked_benchmarks,
    dataset_settings,
    sampled_once,
    stopping_settings,
    tracks_in,
)
from redraft.recipes.recipe import Recipe
from redraft.recipes.task_sets import planned_drafts, task_sets
from redraft.recipes.task_source import TaskSource
from redraft.stage_names import Stage
from redraft.wiring.checkpoints import serving_of
from redraft.wiring.own_server import OwnServeSettings, serving_for
from redraft.wiring.sources import CommandWiring, check_can_serve
from redraft.wiring.teachers import Teacher
from redraft_core.base.console import notify, notify_once
from redraft_core.base.errors import UsageError
from redraft_core.chat.messages import text_tool
from redraft_core.costs.spending import SpendingMeter
from redraft_core.models.client import ChatClient
from redraft_core.models.origin import WHOLE, shared_sources, split_of
from redraft_core.models.roles import as_served
from redraft_core.runner.sources import ENDPOINTS, Use
from redraft_core.runner.template_probes import check_agent
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.store.checkpoint import locate_model, read_info, require_train_extra, staged_model
from redraft_core.store.dataset import read_card
from redraft_core.store.skills import read_skills
from redraft_eval.run.checks import check_services
from redraft_serving.engines.vllm import chat_template
from redraft_serving.model import is_gguf
from redraft_serving.settings import ServeSettings
from redraft_serving.source import check_for_a_run, check_requests
from redraft_synth.dataset.build import check_inputs
from redraft_synth.reflex.stages import check_analyzer, with_analyzer
from redraft_synth.sources.collections import COLLECTIONS
from redraft_synth.sources.environments.builtin import ENVIRONMENTS
from redraft_tasks.family import TasksByTrack
from redraft_tasks.folders.finding import task_folders
from redraft_tasks.planning import RunPlan
from redraft_tasks.registry import spec_named
from redraft_tasks.settings import RunSettings
from redraft_tasks.workspace.dependencies import staging_checksum, staging_folder
from redraft_tasks.workspace.workspace import SHOWN_BYTES
from redraft_train.base_models import RANDOM_MODEL
from redraft_train.job import saved_steps
from redraft_train.orpo.chat_tokens import reading_tokenizer
from redraft_train.plan.estimate import make_plan
from redraft_train.plan.hardware import this_machine
from redraft_train.plan.text import describe
from redraft_train.ranks.launch import Ranks
from redraft_train.settings import SftSettings, TrainSettings
from redraft_train.sft import check_base_model
from redraft_train.training import check_gpus, check_settings

OBSERVATION_TOKENS = SHOWN_BYTES // 2
"""The longest output of a command, at the two bytes a token of numbers and logs."""
_ELSEWHERE = "To make the dataset here and train elsewhere, add --until dataset."


def check_recipe(
    recipe: Recipe,
    folder: Path,
    stages: Sequence[Stage],
    is_pilot: bool,
    ranks: Ranks,
    is_alone: bool = False,
) -> None:
    """What `stages` need. If the checks are all that runs, none is left to a later stage."""
    must_teach = "rollouts" in stages and not read_card(folder / "dataset")
    must_train = "train" in stages and not read_info(folder / "checkpoint")
    # A training that resumes must not wait for the judge, and the evaluation checks again.
    is_ahead = must_train and not saved_steps(folder / "checkpoint")
    must_serve = "eval" in stages and (is_ahead or is_alone)
    teachers = recipe.rollout_settings()
    if "rollouts" in stages:
        _check_teachers_are_named(teachers.values())
    plans = benchmark_plans(recipe, folder / "eval") if must_teach or must_serve else []
    _check_held_out(recipe, plans, (folder.parent if is_pilot else folder) / "tasks")
    _check_timing(recipe)
    for image in {recipe.rollouts.image, recipe.eval.image}:
        make_sandbox(recipe.backend, image)
    meter = SpendingMeter(recipe.rollouts.spending_cap)
    if recipe.mining and (is_pilot or not recipe.train_tasks.takes_noise):
        raise UsageError(
            "Mining needs tool tasks in train_tasks, and has no --pilot. Run without --pilot on "
            "tool tasks, or remove the recipe's `mining` section."
        )
    if recipe.iterations and is_pilot:
        raise UsageError(
            "A pilot projects no iterations. To project the recipe's other stages, add --set "
            "iterations=0."
        )
    if must_teach:
        _check_no_benchmark_is_taught(recipe)
        for analysis in filter(None, [recipe.mining, recipe.resft_settings()]):
            asyncio.run(check_analyzer(with_analyzer(analysis, teachers.values()), meter.cap))
        checked_benchmarks(recipe)
        analyses = filter(None, [recipe.mining, recipe.resft])
        roles = recipe.dataset.reviewer.endpoint(), *(each.analyzer for each in analyses)
        check_can_serve(*roles, serving=recipe.rollouts.serve)
        for name, settings in teachers.items():
            meter.count(folder / "rollouts" / name, settings)
            if recipe.train:
                check_contexts_fit(settings, recipe.train)
    if "improve" in stages and recipe.train:
        check_contexts_fit(recipe.student_settings(), recipe.train)
    # Training makes its own plan first, which is early enough after rollouts that were free.
    is_free = all(each.is_rule_based for each in teachers.values()) and not recipe.tracks
    if recipe.train and must_train and not is_free:
        _check_training_fits(recipe.train, folder / "checkpoint", ranks)
    if "orpo" in stages and not read_info(folder / REINFORCED):
        _check_reinforcement(recipe, folder, is_pilot, ranks)
    if must_serve:
        size = recipe.pilot.eval_tasks
        chosen = [sampled_once(plan, size) for plan in plans] if is_pilot else plans
        asyncio.run(_check_evaluation(recipe, chosen, folder / "eval"))
    asked = recipe.every_teacher() if must_teach and not meter.is_at_cap else {}
    has_reasoning = False
    for name, teacher in asked.items():
        if teacher.checkpoint:
            has_reasoning |= _check_served_teacher(teacher, teachers[name])
        else:
            has_reasoning |= asyncio.run(_check_teacher(teachers[name], recipe))
    if recipe.train and must_train:
        check_base_model(recipe.train, recipe.rollouts.actions == "tools", has_reasoning)


def check_before_queueing(recipe: Recipe, stages: Sequence[Stage]) -> None:
    """What shows without a sandbox, a GPU or a request, and so on a login node."""
    runs: list[RunSettings] = []
    if "rollouts" in stages:
        runs += recipe.rollout_settings().values()
        _check_teachers_are_named(runs)
        _check_no_benchmark_is_taught(recipe)
        check_inputs(dataset_settings(recipe), "dataset.")
    plans = benchmark_plans(recipe) if "eval" in stages else []
    _check_held_out(recipe, plans)
    _check_timing(recipe)
    runs += [plan.settings for plan in plans]
    runs += [recipe.held_out_settings()] if recipe.eval_tasks and "eval" in stages else []
    for settings in runs:
        if folder := staging_folder(settings):
            staging_checksum(folder)
        for endpoint in settings.endpoints.values():
            if endpoint.api_key_env and endpoint.api_key_env not in os.environ:
                notify(f"Warning: {endpoint.api_key_env} is not set here, and the jobs need it.")
    base = recipe.train.base_model if recipe.train and "train" in stages else RANDOM_MODEL
    if not (base == RANDOM_MODEL or Path(base).expanduser().is_dir() or staged_model(base)):
        notify(
            f"Warning: a node without a network cannot get {base}. See `redraft download --recipe`."
        )


def check_contexts_fit(teacher: RunSettings, train: SftSettings) -> None:
    """A context is compacted once it has passed `compact_at`, by a reply and an observation."""
    if not teacher.compact_at:
        return
    reply = teacher.max_output_tokens or (teacher.extra_body or {}).get("max_completion_tokens")
    room = train.max_length - teacher.compact_at - (reply or 0)
    facts = f"rollouts.compact_at ({teacher.compact_at}) and a reply ({reply or 'of any length'})"
    if room < 0:
        raise UsageError(
            f"{facts} are more than train.max_length ({train.max_length}), so late turns would be "
            "trained without their history. Lower rollouts.compact_at or "
            "rollouts.max_output_tokens, or raise train.max_length if `redraft train plan` agrees."
        )
    if room < OBSERVATION_TOKENS or not reply:
        notify(
            f"Warning: {facts} and an observation ({OBSERVATION_TOKENS}) may pass "
            f"train.max_length ({train.max_length}). Such rows are split."
        )


def _check_teachers_are_named(teachers: Collection[RunSettings]) -> None:
    if not all(teacher.model for teacher in teachers):
        raise UsageError(
            "This recipe needs a teacher. Set rollouts.model, rollouts.base_url and "
            "rollouts.api_key_env, or rollouts.checkpoint, with --set or in a recipe that "
            "extends it. "
            "rollouts.model=rule-based takes the stand-in, which only tests the pipeline."
        )


def _check_no_benchmark_is_taught(recipe: Recipe) -> None:
    """The dataset goes by a folder's name too, and would refuse only after the rollouts."""
    for folder in recipe.train_tasks.folders():
        spec = spec_named(folder.resolve().name)
        if spec and spec.is_benchmark and spec.name not in recipe.dataset.allow_benchmarks:
            raise UsageError(
                f"The training tasks in {folder} are taken for the benchmark {spec.name}. If they "
                "are not from it, rename the folder. If they are, and you will not measure the "
                f"model there, add --set dataset.allow_benchmarks={spec.name}."
            )


def _check_timing(recipe: Recipe) -> None:
    named = {name for tasks in task_sets(recipe).values() for name in tasks.collected}
    for name, collection in COLLECTIONS.items():
        if name in named and collection.kind == "speed" and recipe.backend == "docker":
            raise UsageError(
                f"The tasks of {name} cannot be timed in Docker. Use --backend bubblewrap, or "
                f"leave {name} out of each list of collections."
            )


def _check_held_out(recipe: Recipe, plans: Sequence[RunPlan], made: Path | None = None) -> None:
    """`made` has the recipe's tasks. The user's folders may have changed since they were made."""

    def sources(name: str, settings: RunSettings) -> list[str]:
        tasks = task_sets(recipe)[name]
        found = task_folders(made / name) if made and tasks.collected else {}
        planned = _sources(tasks, settings, name)
        return [*planned, *(own.source_of(path) for path, own in found.items())]

    trained_on = sources(TRAINING, next(iter(recipe.rollout_settings().values())))
    if recipe.iterations:  # The student may choose other tasks than its teachers.
        trained_on += _sources(recipe.train_tasks, recipe.student_settings())
    if recipe.resft or recipe.orpo:
        every = _sources(recipe.train_tasks, RunSettings(split="all"))
        trained_on += [source for source in every if split_of(source) in ("resft", "orpo")]
    held_out = sources(HELD_OUT, recipe.held_out_settings()) if recipe.eval_tasks else []
    held_out += [each for plan in plans for track in plan.tracks for each in track.sources()]
    if shared := shared_sources(trained_on, held_out):
        raise UsageError(
            f"train_tasks and the evaluation's tasks share {', '.join(shared[:10])}, "
            "so the evaluation would not be held out. Give them different sources."
        )
    by_task = [each for each in held_out if split_of(each) == "evaluation" and WHOLE not in each]
    if recipe.train_tasks.path and recipe.train_tasks.hold_out and by_task:
        notify_once(
            "Warning: hold_out does not apply to train_tasks.path, whose tasks keep their splits. "
            f"Those of {min(by_task).rpartition('/')[0]} are split by task, so the evaluation may "
            "be on environments that were trained on."
        )
    if recipe.stopping_tasks:
        stopping = sources(STOPPING, stopping_settings(recipe))
        if shared := shared_sources(stopping, [*trained_on, *held_out]):
            raise UsageError(
                f"stopping_tasks share {', '.join(shared[:10])} with the tasks that are trained "
                "or evaluated on. Give them sources of their own."
            )
    elif recipe.iterations and recipe.train_tasks.takes_noise:
        stopping = _sources(recipe.train_tasks, stopping_settings(recipe))
        if shared := shared_sources(stopping, held_out):
            raise UsageError(
                f"The iterations stop by {', '.join(shared[:10])}, so the evaluation would not be "
                "held out. Change eval.split, or name stopping_tasks."
            )


def _sources(tasks: TaskSource, settings: RunSettings, name: str = TRAINING) -> list[str]:
    """The source of each task, before any is made."""
    own = [source for track in tracks_in(tasks.folders(), settings) for source in track.sources()]
    if tasks.path:
        return own
    planned = planned_drafts(tasks, name)
    if not tasks.collections:  # Theirs are not known yet, and are divided when they are made.
        settings.choose("The recipe", sorted(draft.name for draft in planned))
    # All of them, as a rejection changes which ones --n takes.
    splits = settings.SPLITS if settings.split == "all" else [settings.split]
    for source in {draft.source for draft in planned}:
        if split_of(source) and tasks.hold_out:
            own += [source] if split_of(source) in splits else []
        elif source in ENVIRONMENTS or tasks.envscaler:
            own += [f"{source}/{split}" for split in splits]
        else:
            own.append(source)
    return own


def _check_reinforcement(recipe: Recipe, folder: Path, is_pilot: bool, ranks: Ranks) -> None:
    assert recipe.train
    if is_pilot:
        raise UsageError("A recipe with orpo has no --pilot. Try it with --set orpo.steps=1.")
    settings = recipe.orpo_settings(recipe.train.base_model)
    _check_training_fits(settings, folder / REINFORCED, ranks)
    check_settings(settings)
    check_gpus(settings)
    check_can_serve(*settings.rollouts.roles.values())
    reading_tokenizer(settings.base_model, settings.rollouts.actions == "tools")


def _check_training_fits(train: TrainSettings, folder: Path, ranks: Ranks) -> None:
    try:
        require_train_extra()
    except UsageError as error:
        raise UsageError(f"{error} {_ELSEWHERE}") from None
    ranks = ranks.resolved(train)
    hardware = this_machine(ranks.gpus or 1, ranks.nodes, folder)
    plan = make_plan(train, hardware)
    refusal = " ".join(plan.refusals)
    if not refusal and train.check_memory and not plan.fits:
        refusal = f"The training does not fit here. {_ELSEWHERE}\n{describe(plan)}"
    if refusal:
        section = "train" if isinstance(train, SftSettings) else "orpo"
        raise UsageError(refusal.replace("--set ", f"--set {section}."))


async def _check_evaluation(recipe: Recipe, plans: Sequence[RunPlan], folder: Path) -> None:
    train = recipe.train
    assert train
    held_out = [recipe.held_out_settings()] if recipe.eval_tasks else []
    runs = [(plan.settings, serving_of(plan, recipe.serve)) for plan in plans]
    if recipe.iterations:
        held_out += [recipe.student_settings(), stopping_settings(recipe)]
    runs += [(settings, recipe.serve) for settings in held_out]
    outside: list[Use] = []
    for settings, serving in runs:
        read_skills(settings.skill_folder)
        served = as_served(settings, BASE)
        SpendingMeter(settings.spending_cap).count(folder, served)  # Refuses a role without prices.
        outside += _check_servers(train.base_model, train.template_kwargs, served, serving)
    async with AsyncExitStack() as stack:
        opened = [(plan.settings, await _opened(plan, stack)) for plan in plans]
        await ENDPOINTS.check(outside)
        await check_services([*opened, *((settings, {}) for settings in held_out)])


def _check_servers(
    checkpoint: str, template_kwargs: Mapping[str, Any], run: RunSettings, serving: ServeSettings
) -> list[Use]:
    """Checks the roles that Redraft would serve, and returns those that have an endpoint."""
    apart = {role: own for role, own in run.roles.items() if own.checkpoint}
    for role, own in apart.items():
        CommandWiring(Path(), serving).source(own)  # Finds its weights.
        check_requests(str(own.checkpoint), {}, [Use(role, run)], serving_for(own, serving))
    uses = [Use(role, run) for role in run.endpoints if role not in apart]
    with_the_agent = [use for use in uses if not use.endpoint.base_url]
    check_requests(checkpoint, template_kwargs, with_the_agent, serving)
    return [use for use in uses if use.endpoint.base_url]


async def _opened(plan: RunPlan, stack: AsyncExitStack) -> TasksByTrack:
    try:
        return await plan.open(stack)
    except UsageError as error:
        raise UsageError(
            f"{error} In a recipe, such settings go under eval or tracks.{plan.name}, and the "
            "judge's model and base_url under roles.judge there."
        ) from None


def _check_served_teacher(teacher: Teacher, settings: RunSettings) -> bool:
    """Check that it can be served, and tell from its chat template whether it will reason."""
    assert teacher.checkpoint
    serving = teacher.serve or OwnServeSettings()
    _check_servers(teacher.checkpoint, {}, as_served(settings, str(settings.model)), serving)
    if serving.engine == "fastest" and check_for_a_run(teacher.checkpoint, serving).cpu_dtype:
        notify(
            "Warning: transformers will serve the teacher, as llama.cpp is not installed or cannot "
            "take this model. Expect several times the memory and the time "
            "(see docs/guides/local.md)."
        )
    asked = (settings.extra_body or {}).get("chat_template_kwargs") or {}
    has_no_template = is_gguf(teacher.checkpoint) or teacher.checkpoint == RANDOM_MODEL
    if asked.get("enable_thinking") is False or has_no_template:
        return False
    return "<think>" in chat_template(locate_model(teacher.checkpoint, weights=False))


async def _check_teacher(teacher: RunSettings, recipe: Recipe) -> bool:
    """Check the teacher's endpoint, and tell whether its replies come with reasoning."""
    with_tools = teacher.actions == "tools"
    if teacher.is_rule_based:
        return with_tools
    async with ChatClient(teacher) as client:
        submit = text_tool("submit", "Hand in a script.", "code")
        reply = await check_agent(client, [submit] if with_tools else [])
    if reply.hides_reasoning and recipe.dataset.missing_reasoning is None:
        raise UsageError(
            f"The teacher {teacher.model} hides its reasoning, so its turns could teach a student "
            "to stop thinking. Take one that returns it, or set dataset.missing_reasoning to "
            "mask, drop or keep (see `redraft synth dataset --help`)."
        )
    return bool(reply.message.reasoning)
