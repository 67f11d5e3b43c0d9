"""Admits a tool task: doing nothing must fail, and any reference must pass, also under faults."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from redraft_core.base.errors import Failure
from redraft_core.store.outcomes import JUDGE_ERROR, Calibration
from redraft_tasks.admission import SOLUTIONS, AdmissionRules, TaskRejected, malformed
from redraft_tasks.families.tools.environments.base import ENVIRONMENT, calls_of
from redraft_tasks.families.tools.environments.workers import WorkerReply
from redraft_tasks.families.tools.folder import Call, parse_calls, read_value
from redraft_tasks.families.tools.noise.fitted import FittedNoise
from redraft_tasks.families.tools.noise.reference import ReferenceAgent
from redraft_tasks.families.tools.task import ToolTask, verdict_of
from redraft_tasks.noise.faults import LOST_REPLY, OUTAGE, TRANSIENT

REFERENCE = f"{SOLUTIONS}/reference.json"


class ToolAdmission(AdmissionRules[ToolTask]):
    async def calibrate(self, task: ToolTask, folder: Path) -> Calibration:
        idle = await _play(task, [])
        if (verdict := verdict_of(idle)).status == JUDGE_ERROR:
            reason = "nothing_to_do" if idle.checks else "malformed"
            raise TaskRejected(reason, str(verdict.message))
        calls = _reference(task, folder) if (folder / REFERENCE).exists() else []
        first = await _play(task, calls) if calls else idle
        if calls and not (verdict := verdict_of(first)).score:
            errors = [f" A call raised: {text}" for text, raised in first.returns if raised]
            errors += [f" {name} raised: {text}" for name, text in first.raised.items()]
            why = verdict.message or f"It fails {', '.join(verdict.details['failed'])}."
            raise TaskRejected("reference_failed", why + "".join(errors[:1]))
        if await _play(task, calls) != first:
            detail = "The same calls give other results or another state."
            if task.folder.spec.mcp:
                detail += " Mend its `reset`, or match times with `volatile`."
            raise TaskRejected("flaky", detail)
        if calls:
            if task.folder.spec.alternatives:
                await _require_recovery(task, calls, [OUTAGE])
            if task.make_environment().can_branch:
                await _require_recovery(task, calls, [LOST_REPLY])
            await _require_recovery(task, calls, TRANSIENT)
        return Calibration(100, 0)


async def _require_recovery(task: ToolTask, solution: list[Call], families: Sequence[str]) -> None:
    """With a fault on every call that can have one."""
    environment = task.make_environment()
    noise = FittedNoise(1, dict.fromkeys(families, 1), task.folder, task.info.checksum, environment)
    try:
        await (agent := ReferenceAgent(noise)).play(solution)
        calls = calls_of(noise.executed(agent.actions))
        if verdict_of(await environment.verify(calls)).score:
            return
    finally:
        await environment.close()
    why = "The checks may depend on how many calls are made, as through the clock."
    if LOST_REPLY not in families and task.folder.spec.alternatives:
        why = "Each list of `alternatives` must hold only tools that the checks accept alike."
    made = ", ".join(name for name, _ in calls)
    raise TaskRejected("no_recovery", f"Under faults the solution becomes {made}, and fails. {why}")


def _reference(task: ToolTask, folder: Path) -> list[Call]:
    if not (calls := parse_calls(read_value(folder / REFERENCE))):
        raise malformed("The solution must list calls, each with `name` and `arguments`.")
    if unknown := {name for name, _ in calls} - {tool.name for tool in task.tools}:
        detail = f"The solution calls {min(unknown)}, which is not among the tools."
        raise TaskRejected("reference_failed", detail)
    environment = task.make_environment()
    for name, arguments in calls:
        if fault := environment.argument_error(name, arguments):
            detail = f"The solution breaks the schema of {name}: {fault}."
            raise TaskRejected("reference_failed", detail)
    return calls


async def _play(task: ToolTask, calls: list[Call]) -> WorkerReply:
    environment = task.make_environment()
    try:
        # The plain texts hold real paths.
        return structs.replace(await environment.verify(calls), plain_texts=[])
    except Failure as failure:  # No decision is stored, since the task may be sound.
        if failure.party != ENVIRONMENT:
            raise
        raise Failure(ENVIRONMENT, f"on {task.info.id}, {failure.detail}") from None
    finally:
        await environment.close()
