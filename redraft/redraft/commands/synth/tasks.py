"""`synth tasks`."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from cyclopts import Parameter
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from redraft.commands.flags.run import ByTopic
from redraft.commands.flags.serving import Checkpoint, ServeFlags, check_serve_flags, teacher_from
from redraft.commands.output import DryRun, Json, SavePath, output_folder, print_json, print_result
from redraft.settings.environment import resolve, values_of
from redraft.wiring.teachers import Teacher, overrides
from redraft_core.base.console import counted, notify
from redraft_core.base.errors import Failure, UsageError
from redraft_core.models.settings import Endpoint
from redraft_core.sandbox.settings import IMAGE, Backend
from redraft_core.settings.base import Settings
from redraft_core.settings.presets import load_preset, merge
from redraft_core.settings.traits import Trait, defining
from redraft_core.settings.yaml_files import read_yaml
from redraft_synth.sources.authoring.steering import Steering
from redraft_synth.sources.collections.choosing import collection_drafts, require_finished
from redraft_synth.sources.environments.builtin import TASKS_EACH, USUAL_ENVIRONMENTS
from redraft_synth.sources.environments.splits import describe_splits, split_counts
from redraft_synth.sources.problems.templates import TEMPLATES
from redraft_synth.sources.settings import CollectionNames, TaskSettings
from redraft_synth.sources.tables.builtin import TABLES
from redraft_synth.sources.tables.options import TableOptions
from redraft_tasks.folders.admitted import Admission
from redraft_tasks.settings import RunSettings

if TYPE_CHECKING:
    from redraft_synth.admission.drafts import Draft


class Sources(Settings):
    builtin: Annotated[
        list[Literal["tables", "problems", "tools"]] | None, Parameter(consume_multiple=True)
    ] = None
    """Make built-in tasks: `tables`, `problems` or `tools`. Without a value, the first two."""
    from_table: Path | None = None
    """Make tasks of a CSV, TSV, Parquet or xlsx file."""
    from_repo: str | None = None
    """Have a teacher model write tasks from an ML repository, given as a folder or a git
    address."""
    from_problems: Path | None = None
    """Make tasks of contest problems: ICPC packages or a CodeContests file."""
    from_envscaler: Path | None = None
    """Make tool tasks of EnvScaler's data. Give the folder of its environment and scenario files,
    or one scenario file in it."""
    from_mcp: Path | None = None
    """Make tool tasks for your MCP server, from a YAML file that describes the server and the
    tasks."""
    from_tool_list: Path | None = None
    """Have a teacher model write a tool environment and its tasks, from an MCP tool list in
    JSON."""
    from_tasks: Path | None = None
    """Check and copy task folders that you wrote."""
    rewrite: Annotated[bool, Parameter(show_default=False)] = False
    """With `--from-problems`, have a teacher model rewrite each problem into an open-ended one."""
    n: PositiveInt | None = None
    """How many contest problems, EnvScaler scenarios or tasks of each collection to read. Default:
    all."""
    max_tests: Annotated[int, Field(ge=2)] = 40
    """The most tests that a contest problem keeps."""
    repairs: Annotated[NonNegativeInt, Field(le=100)] = 3
    """How often a teacher model may mend a task that was rejected."""
    from_collection: Annotated[CollectionNames | None, Trait.ADDED] = None
    """Download public collections from `redraft list`, and make tasks of them."""
    collection_path: Annotated[Path | None, Trait.ADDED] = None
    """Your own copy of the collection, such as a checkout, in place of the download."""
    data_root: Annotated[Path | None, Trait.OPERATIONAL] = None
    """The folder that collections are downloaded to. Default: `data`."""
    goal: Annotated[str | None, Trait.ADDED] = None
    """With `--from-repo`, what the task should be about, in your words."""
    minimize: Annotated[bool, Parameter(show_default=False), Trait.ADDED] = False
    """With `--from-repo` and `--metric`: a lower value is better."""
    maximize: Annotated[bool, Parameter(show_default=False), Trait.ADDED] = False
    """With `--from-repo` and `--metric`: a higher value is better."""

    @property
    def needs_teacher(self) -> bool:
        return bool(self.from_repo or self.rewrite or self.from_tool_list)

    def has(self, name: str) -> bool:
        return self.builtin is not None if name == "builtin" else bool(getattr(self, name))

    def narrowed(self, settings: TaskSettings) -> TaskSettings:
        """A kind that is named has all its sources, unless its own flag names some."""
        every = {
            "tables": {"tables": settings.tables or tuple(TABLES)},
            "problems": {"families": settings.families or tuple(TEMPLATES)},
            "tools": {"environments": settings.environments or tuple(USUAL_ENVIRONMENTS)},
        }
        for kind in self.builtin or ():
            settings = settings.model_copy(update=every[kind])
        return settings


class TableFlags(TableOptions):
    metric: Annotated[str | None, Trait.ADDED] = None
    """How predictions are scored: balanced_accuracy, accuracy, f1, auc, log_loss, r2, rmse or mae,
    or any name with `--from-repo`. Default: balanced_accuracy for classes, and r2 for numbers."""

    @model_validator(mode="after")
    def _metric_fits(self) -> Self:
        return self  # It is checked once it is known to be a table's.


class TeacherFlags(Endpoint):
    spending_cap: PositiveFloat | None = None
    """Stop when the teacher model has cost this much. It needs `--input-price` and
    `--output-price`."""
    concurrency: PositiveInt = RunSettings.model_fields["concurrency"].default
    """How many tasks the teacher model writes at once."""
    backend: Backend = RunSettings.model_fields["backend"].default
    """The sandbox for writing and checking tasks: `bubblewrap`, `docker` or `apptainer`. With
    `none`, the code runs unconfined, with your rights."""
    image: str = IMAGE
    """The container image, if the sandbox is Docker or Apptainer."""


def _group(title: str) -> Parameter:
    return Parameter(name="*", group=title)


def tasks(
    *,
    source: Annotated[Sources | None, _group("Sources")] = None,
    flags: Annotated[TaskSettings | None, _group("Variants and admission")] = None,
    table: Annotated[TableFlags | None, _group("With --from-table")] = None,
    teacher: Annotated[TeacherFlags | None, ByTopic] = None,
    config: Annotated[
        Path | None,
        Parameter(
            help="A YAML file of a run's settings for the teacher and for the checks, such as "
            "`gpu_ids: 0`."
        ),
    ] = None,
    checkpoint: Checkpoint = None,
    serve: ServeFlags = None,
    save_path: SavePath = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> None:
    source, table = source or Sources(), table or TableFlags()
    _check_flags(source, [flags, table, teacher])
    metric = table.metric if source.from_repo else None
    steering = Steering.of(source.goal, metric, source.minimize, source.maximize)
    options = table if source.from_repo else TableOptions.parse(values_of(table), "--from-table")
    if source.from_repo:
        from redraft_synth.sources.authoring.repositories import refuse_a_key

        refuse_a_key(source.from_repo)  # Before a dry run prints it.
    settings = source.narrowed(resolve(TaskSettings, flags))
    given = values_of(teacher)
    check_serve_flags(serve, bool(checkpoint))
    if checkpoint and not source.needs_teacher:
        raise UsageError("--checkpoint goes with --from-repo or --rewrite or --from-tool-list.")
    own = teacher_from(checkpoint, serve, given)
    given |= overrides(own)
    preset = merge(load_preset("tracks", "scripted"), read_yaml(config) if config else {})
    fixed = {"rounds": source.repairs + 1, "seeds": 1, "actions": "tools", "control": None}
    fixed |= {"strategy": "chain", "width": None}
    fixed |= {"mcp": [source.from_mcp]} if source.from_mcp else {}
    fixed |= {"data_root": source.data_root} if source.data_root else {}
    run = resolve(RunSettings, given | fixed, preset, config or "Settings")
    is_named = checkpoint or (run.model and run.base_url and not run.is_rule_based)
    if source.needs_teacher and not is_named:
        raise UsageError(
            "Writing a task takes a teacher model. Give --model and --base-url, or --checkpoint."
        )
    parts: dict[str, Settings] = {"source": source, "tasks": settings, "table": options, "run": run}
    if dry_run:
        shown = {name: each.model_dump(mode="json") for name, each in parts.items()}
        shown["run"] |= own.how_served()
        print_json(shown)
        return
    command = {name: defining(each, mode="json") for name, each in parts.items()}
    with output_folder(save_path, command) as folder:
        drafts = _drafts(source, settings, options, run.data_root)
        decided, failed = asyncio.run(_make(drafts, source, steering, settings, run, own, folder))
        fetched = drafts if source.from_collection else []
        lost = [draft.name for draft in fetched if draft.name not in decided]
        _show(decided, lost, folder, bool(settings.hold_out), json)
        if failed:
            raise Failure(
                "teacher", f"{counted(failed, 'task')} unfinished. The same command tries again."
            )
        require_finished(len(lost))
    if all(admission.reason for admission in decided.values()):
        raise Failure("admission", "no task was admitted.")


def _check_flags(source: Sources, others: Iterable[Settings | None]) -> None:
    given = {name for each in (source, *others) if each for name in each.model_fields_set}
    origins = [n for n in Sources.model_fields if n == "builtin" or n.startswith("from_")]
    if sum(map(source.has, origins)) != 1:
        raise UsageError(f"Name one source: {', '.join(map(_flag, origins))}.")
    needs = {
        **dict.fromkeys(("tables", "families", "environments", "levels"), ("builtin",)),
        **dict.fromkeys(TableOptions.model_fields, ("from_table",)),
        "metric": ("from_table", "from_repo"),
        **dict.fromkeys(("hold_out", "split_shares"), ("builtin", "from_envscaler")),
        **dict.fromkeys(("goal", "minimize", "maximize"), ("from_repo",)),
        **dict.fromkeys(("rewrite", "max_tests"), ("from_problems",)),
        **dict.fromkeys(
            (*Endpoint.model_fields, "spending_cap", "concurrency", "repairs"),
            ("from_repo", "rewrite", "from_tool_list"),
        ),
        **dict.fromkeys(("collection_path", "data_root"), ("from_collection",)),
        "n": ("from_problems", "from_envscaler", "from_collection"),
        "variants": ("builtin", "from_table", "from_repo", "from_tool_list", "from_collection"),
        "seed": ("builtin", "from_table", "from_collection"),
    }
    for name in sorted(given & needs.keys()):
        if not any(map(source.has, needs[name])):
            raise UsageError(f"{_flag(name)} goes with {' or '.join(map(_flag, needs[name]))}.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _drafts(
    source: Sources, settings: TaskSettings, table: TableOptions, data_root: Path
) -> Iterable["Draft"]:
    from redraft_synth.sources.builtin import builtin_drafts, tool_drafts
    from redraft_synth.sources.environments.envscaler import envscaler_tasks
    from redraft_synth.sources.folders import folder_drafts
    from redraft_synth.sources.problems.judges import problem_drafts
    from redraft_synth.sources.tables.tasks import table_drafts

    if names := source.from_collection:
        variants, copy = settings.variants or 1, source.collection_path
        return collection_drafts(names, data_root, variants, settings.seed, source.n, copy)
    if source.from_table:
        return table_drafts(source.from_table, table, settings.variants or 1, settings.seed)
    if source.from_problems:
        return islice(problem_drafts(source.from_problems, source.max_tests), source.n)
    if source.from_envscaler:
        return tool_drafts(list(envscaler_tasks(source.from_envscaler)), settings)[: source.n]
    if source.from_tasks:
        return folder_drafts(source.from_tasks)
    return builtin_drafts(settings) if source.has("builtin") else []


async def _make(
    drafts: Iterable["Draft"],
    source: Sources,
    steering: Steering,
    settings: TaskSettings,
    run: RunSettings,
    teacher: Teacher,
    folder: Path,
) -> tuple[dict[str, Admission], int]:
    """The decisions, and how many of the teacher's cases failed."""
    from redraft.wiring.sources import CommandWiring
    from redraft_core.runner.run import run_all
    from redraft_synth.admission.making import make_tasks
    from redraft_synth.sources.authoring.assignment import AUTHORING, Assignment, written_drafts
    from redraft_synth.sources.authoring.environments import FromToolList
    from redraft_synth.sources.authoring.repositories import repository_assignments
    from redraft_synth.sources.authoring.rewriting import rewriting_assignments
    from redraft_synth.sources.environments.mcp import mcp_drafts
    from redraft_tasks.folders.resources import TaskResources

    failed, home = 0, folder / AUTHORING
    runs = home / "runs"
    async with TaskResources(run) as resources:
        if source.from_mcp:
            drafts = await mcp_drafts(source.from_mcp, resources)
        if source.needs_teacher:
            work: Sequence[Assignment]
            if source.from_tool_list:
                count = settings.variants or TASKS_EACH
                work = [FromToolList(source.from_tool_list, count, home, resources, settings)]
            elif source.from_repo:
                work, drafts = (
                    repository_assignments(source.from_repo, steering, home, resources, settings),
                    [],
                )
            else:
                work, drafts = rewriting_assignments(drafts, home, resources, settings)
            if work:
                async with CommandWiring(home / "logs") as wiring:
                    served = wiring.teacher(teacher, run.model, runs)
                    batch = wiring.batch({"assignments": work}, run, runs / work[0].info.id, served)
                    await run_all([batch])
                notify(f"The teacher's work is recorded in {batch.folder}.")
                drafts, failed = [*drafts, *written_drafts(batch)], len(batch.failed())
        return await make_tasks(drafts, resources, settings, folder), failed


def _show(
    decided: Mapping[str, Admission], lost: list[str], folder: Path, is_split: bool, as_json: bool
) -> None:
    from redraft_synth.admission.making import admitted_sources, describe_decisions, reasons_of

    splits = split_counts(folder) if is_split else {}
    result = {
        "path": folder,
        "tasks": [name for name, each in decided.items() if not each.reason],
        "rejected": [
            {"task": name, "reason": each.reason, "detail": each.detail}
            for name, each in decided.items()
            if each.reason
        ],
        "sources": admitted_sources(decided, folder),
        "reasons": reasons_of(decided),
        "not_fetched": lost,
        "splits": splits,
    }
    print_result(
        as_json, result, "\n".join([describe_decisions(decided, folder), *describe_splits(splits)])
    )
