"""`doctor`: does a small piece of each kind of work, for real."""

import asyncio
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redraft.commands.flags.common import AsFlags, Assignments, BackendFlag, Image, only_given
from redraft.commands.flags.run import ByTopic
from redraft.commands.output import RUNS, DryRun, Json, print_json, print_result
from redraft.commands.train.presets import training_settings
from redraft.settings.environment import resolve, values_of
from redraft.wiring.served import served_model
from redraft_core.base.errors import Failure, UsageError
from redraft_core.loop.calls import READ_SKILL
from redraft_core.models.client import ChatClient
from redraft_core.models.settings import Endpoint
from redraft_core.runner.template_probes import check_agent
from redraft_core.sandbox.base import Sandbox
from redraft_core.sandbox.choice import make_sandbox
from redraft_core.sandbox.scratch import Scratch
from redraft_core.store.checkpoint import require_train_extra
from redraft_graders.cpp.judge import Judge
from redraft_graders.cpp.problem import Problem
from redraft_graders.mle import official
from redraft_serving.engines.vllm import find_program
from redraft_serving.planning import plan_layout
from redraft_serving.server import serve
from redraft_serving.settings import ServeSettings
from redraft_tasks.families.competitions.lite import LITE, MLE_LITE
from redraft_tasks.families.ml.folder import PRIVATE, TaskFolder
from redraft_tasks.families.ml.runner import Runner
from redraft_tasks.settings import RunSettings
from redraft_train.base_models import RANDOM_MODEL
from redraft_train.node.checks import Node, Skipped
from redraft_train.ranks.launch import ONE_NODE, Ranks
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune

_TRIAL_CANDIDATE = """
import os, socket
assert not os.path.exists({answers!r}), "the answers are in reach"
assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network"
model = make_pipeline(SimpleImputer(), DummyClassifier())
X, y = X[[]].assign(constant=1), y.dropna().str.lower()
"""
_PROBLEM = {
    "config.yaml": "subtasks: [{n_cases: 1}]",
    "chk.cc": "int main() {}",
    **dict.fromkeys(("statement.txt", "testdata/1.in", "testdata/1.ans"), ""),
}
_PRESET = "qwen3.8-27b-full"
_GPU_FLAG = Parameter(group="With --gpu")


def doctor(
    *,
    flags: Annotated[Endpoint | None, ByTopic] = None,
    backend: BackendFlag = None,
    image: Image = None,
    gpu: Annotated[
        bool,
        Parameter(
            help="Check this node for a training on GPUs, in place of the usual checks.",
            show_default=False,
        ),
    ] = False,
    preset: Annotated[
        str | None, _GPU_FLAG, Parameter(help=f"With `--gpu`, the training. Default: `{_PRESET}`.")
    ] = None,
    overrides: Annotated[Assignments, _GPU_FLAG] = (),
    save_path: Annotated[
        Path | None,
        _GPU_FLAG,
        Parameter(help=f"Where the training will be saved. Default: `{RUNS}`."),
    ] = None,
    ranks: Annotated[Ranks, AsFlags, _GPU_FLAG] = ONE_NODE,
    time_limit: Annotated[
        int | None,
        _GPU_FLAG,
        Parameter(
            help="How many seconds each check may take. Default: 120, or 600 for a check that "
            "compiles."
        ),
    ] = None,
    dry_run: DryRun = False,
    json: Json = False,
) -> int:
    given = values_of(flags) | only_given(backend=backend, image=image)
    if not gpu:
        if preset or overrides or save_path or time_limit is not None or ranks != ONE_NODE:
            raise UsageError("Those flags describe a training on GPUs. Add --gpu.")
        return _check_pipeline(resolve(RunSettings, given), dry_run, json)
    if given:
        flag = next(iter(given)).replace("_", "-")
        raise UsageError(f"--gpu checks only the node. Try --{flag} in a run without it.")
    settings = training_settings(preset or _PRESET, overrides, None, None)
    node = Node(settings, ranks, save_path or RUNS, time_limit)
    if dry_run:
        shown = {"save_path": node.folder, "gpus": ranks.gpus, "nodes": ranks.nodes}
        print_json(shown | settings.model_dump())
        return 0
    require_train_extra()
    return _report(node.checks(), json)


def _check_pipeline(settings: RunSettings, dry_run: bool, json: bool) -> int:
    if dry_run:
        shown = {*Endpoint.model_fields, "backend", "image"}
        print_json(settings.model_dump(mode="json", include=shown))
        return 0
    sandbox = partial(make_sandbox, settings.backend, settings.image)
    checks: dict[str, Callable[[Path], str]] = {
        "endpoint": lambda _: asyncio.run(_ask(settings)),
        "sandbox": lambda scratch: asyncio.run(_run_a_candidate(sandbox(), scratch)),
        "judge": lambda scratch: asyncio.run(_judge(sandbox(), scratch)),
        "mlebench": lambda _: asyncio.run(_find_mlebench(settings)),
        "training": _train,
        "serving": lambda scratch: asyncio.run(_serve(scratch)),
    }
    with Scratch() as scratch:
        return _report({name: partial(each, scratch) for name, each in checks.items()}, json)


def _report(checks: Mapping[str, Callable[[], str]], json: bool) -> int:
    results, width = [], max(map(len, checks)) + 2
    for name, check in checks.items():
        try:
            status, detail = "ok", check()
        except Skipped as reason:
            status, detail = "skipped", str(reason)
        except (UsageError, Failure, ImportError, OSError, RuntimeError) as error:
            status, detail = "failed", str(error)
        results.append({"check": name, "status": status, "detail": detail})
        if not json:
            print_result(False, None, f"{status:<8}{name:<{width}}{detail}")
    if json:
        print_json({"checks": results})
    return int(any(result["status"] == "failed" for result in results))


async def _ask(settings: RunSettings) -> str:
    if not settings.base_url and not settings.model:
        raise Skipped("Give --model and --base-url to try one.")
    if not settings.is_rule_based:
        async with ChatClient(settings) as client:
            await check_agent(client, [READ_SKILL])
    return f"{settings.model} answered with these settings, and no loss of tool use showed."


async def _judge(sandbox: Sandbox, scratch: Path) -> str:
    judge = Judge(sandbox)
    await judge.toolchain.prepare()
    (scratch / "problem" / "testdata").mkdir(parents=True)
    for name, text in _PROBLEM.items():
        (scratch / "problem" / name).write_text(text)
    judgement = await judge.judge(Problem(scratch / "problem"), "int main() {}")
    if not judgement.passed:
        raise Failure("the trial solution", judgement.message or judgement.cases[0].status)
    return f"A solution was compiled by {judgement.compiler}, timed and checked."


async def _find_mlebench(settings: RunSettings) -> str:
    if not os.environ.get(official.VARIABLE):
        raise Skipped(f"Set {official.VARIABLE} to try it.")
    found = await official.Mlebench(settings.data_root / MLE_LITE).describe(LITE)
    prepared = sum(competition.is_prepared for competition in found)
    return f"It loads all {len(found)} competitions, and finds {prepared} prepared."


async def _run_a_candidate(sandbox: Sandbox, scratch: Path) -> str:
    from redraft_synth.admission.drafts import write_files
    from redraft_synth.sources.tables.tasks import builtin_table_files

    write_files(scratch / "task", builtin_table_files("iris", 0, 0))
    async with Runner(sandbox) as runner:
        task = TaskFolder(scratch / "task")
        candidate = _TRIAL_CANDIDATE.format(answers=str(task.path / PRIVATE))
        attempt = await runner.attempt(task, candidate)
    if problem := attempt.error or task.grade(attempt.submission).message:
        raise Failure("the trial candidate", problem)
    return "A candidate ran and was graded, with no network and no path to the answers."


def _train(scratch: Path) -> str:
    try:
        require_train_extra()
    except UsageError as missing:
        raise Skipped(missing) from None
    chat = [{"role": "user", "content": "Say OK."}, {"role": "assistant", "content": "OK."}]
    (scratch / "train.jsonl").write_bytes(msgspec.json.encode({"messages": chat}))
    fine_tune(scratch, SftSettings(base_model=RANDOM_MODEL), scratch / "checkpoint")
    return "A tiny random model took a LoRA step and was saved."


async def _serve(scratch: Path) -> str:
    if not (scratch / "checkpoint" / "config.json").exists():
        raise Skipped("It needs the checkpoint from the training check.")
    settings = resolve(ServeSettings, {"port": 0})
    # The trial model is too small for vLLM's kernels.
    trial = ServeSettings(engine="transformers", port=0)
    async with serve(served_model(str(scratch / "checkpoint")), trial) as server:
        passed = ", ".join(probe.name for probe in server.probes if probe.status == "ok")
    detail = f"transformers served that model, which passed the probes for {passed}."
    if plan_layout({}, {}, settings).engine == "vllm":
        detail += f" vLLM is at {find_program(settings)}, and was not started."
    return detail
