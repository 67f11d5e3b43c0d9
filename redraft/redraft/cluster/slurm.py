"""Submits a recipe's stages to Slurm, each as a job that waits for the one before."""

import json
import math
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from redraft.cluster.slurm_settings import GPU_STAGES, JobSettings, SlurmSettings, asks_for_gpus
from redraft.dotenv_file import load_dotenv
from redraft.stage_names import Stage
from redraft_core.base.errors import Failure, UsageError, require_extra
from redraft_core.base.files import FORMAT, checksum, read_json, write_json, write_whole

SLURM, JOBS = "slurm", "jobs.json"
WARNING_SIGNAL = "URG"
"""Slurm sends it to every process of a job, and the usual USR2 would kill an agent's commands."""


class Job(Struct, frozen=True):
    stage: Stage
    id: str
    log: str


class Jobs(Struct, kw_only=True):
    format: int = FORMAT
    jobs: list[Job]


def sbatch_options(job: JobSettings, stage: Stage) -> dict[str, Any]:
    """As submitit names them."""
    is_whole = job.cpus is None  # The job takes its nodes whole.
    warning = f"{WARNING_SIGNAL}@{math.ceil(60 * job.save_minutes)}"
    further = {"requeue": True, "kill-on-invalid-dep": "yes", "signal": warning, **job.options}
    further = {key: value for key, value in further.items() if value is not False}
    has_gpus = job.gpus and not any(map(asks_for_gpus, further))
    memory = f"{job.memory_gib}G" if job.memory_gib else "0" if is_whole else None
    return {
        "job_name": f"redraft-{stage}",
        **job.model_dump(include={"partition", "account", "qos", "nodes"}),
        "time": math.ceil(round(60 * job.hours, 1)),
        "ntasks_per_node": 1,
        "cpus_per_task": job.cpus,
        "exclusive": True if is_whole and "exclusive" not in job.options else None,
        "gpus_per_node": job.gpus if has_gpus else None,
        "mem": None if any(key.startswith("mem") for key in job.options) else memory,
        "setup": [*job.setup, f"export SUBMITIT_PREEMPT_SIGNAL={WARNING_SIGNAL}"],
        "wckey": None,
        "stderr_to_stdout": True,
        "additional_parameters": further,
        "srun_args": [
            *("--kill-on-bad-exit=1", "--wait=0", "--export=ALL"),
            "--whole" if is_whole else f"--cpus-per-task={job.cpus}",
        ],
    }


def require_slurm() -> None:
    require_extra("cluster", "Runs with --slurm", "submitit")
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UsageError("There is no sbatch here. Run this on the cluster's login node.")


def refuse_twice(folder: Path) -> None:
    if not (folder / SLURM / JOBS).exists():
        return
    listed = subprocess.run(["squeue", "--me", "-h", "-o", "%i"], capture_output=True, text=True)
    if listed.returncode:
        raise Failure("slurm", f"squeue said: {listed.stderr.strip()}")
    earlier = read_json(folder / SLURM / JOBS, Jobs).jobs
    if live := [job.id for job in earlier if job.id in listed.stdout.split()]:
        raise UsageError(
            f"Jobs for {folder} are still in the queue. Wait for them, or end them with "
            f"`scancel {' '.join(live)}`."
        )


def recipe_text(preset: Mapping[str, Any]) -> str:
    """As JSON, in which no text can pass for a number, with what YAML would drop escaped."""
    text = json.dumps(preset, indent=2, ensure_ascii=False, default=str)
    return re.sub(r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda m: f"\\u{ord(m[0]):04x}", text)


def submit(
    preset: Mapping[str, Any],
    flags: Sequence[str],
    stages: Sequence[Stage],
    settings: SlurmSettings,
    folder: Path,
) -> list[Job]:
    """The jobs read a copy of the recipe, so that its file may be edited while they wait."""
    import submitit
    from submitit.core.utils import FailedJobError

    from redraft.cluster.slurm_job import StageJob

    text = recipe_text(preset)
    copy = folder / SLURM / f"recipe-{checksum(text)}.yaml"
    write_whole(copy, text.encode())
    for name in load_dotenv():  # Slurm stores a job's environment. Each job reads .env itself.
        os.environ.pop(name, None)
    if len(stages) > 1 and stages[-1] in GPU_STAGES:
        # A first job checks all stages, or a late one could fail when all is paid for.
        stages = ["checks", *stages]
    recipe = f"./{os.path.relpath(copy)}"
    jobs: list[Job] = []
    for stage in stages:
        asked = settings.of(stage)
        executor = submitit.SlurmExecutor(folder / SLURM / stage, max_num_timeout=asked.requeues)
        after = f"afterok:{jobs[-1].id}" if jobs else None
        executor.update_parameters(**sbatch_options(asked, stage), dependency=after)
        words = ["run", recipe, *flags, f"--save-path={folder}", f"--stage={stage}"]
        nodes = settings.of("train").nodes if stage == "checks" else asked.nodes
        try:
            job = executor.submit(StageJob(words, nodes, 60 * asked.save_minutes))
        except FailedJobError as error:
            if jobs:
                subprocess.run(["scancel", *(each.id for each in jobs)], check=False)
            raise UsageError(
                f"Slurm refused the job for {stage}, and none is queued: "
                f"{' '.join(str(error).split()).rstrip('.')}. Change the recipe's slurm section."
            ) from None
        jobs.append(Job(stage, job.job_id, str(job.paths.stdout)))
        write_json(folder / SLURM / JOBS, Jobs(jobs=jobs))
    return jobs
