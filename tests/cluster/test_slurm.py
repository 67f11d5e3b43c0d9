"""Submission against a stand-in for sbatch, and whole jobs under Slurm where it is installed."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from isolated import is_isolated, isolated
from redraft.cluster.slurm_settings import SlurmSettings
from redraft_core.errors import UsageError
from redraft_train.job import saved_steps
from support import redraft, wait_for, write_files

RECIPE = """
extends: tiny
train_tasks: {tables: [iris], variants: 3}
train: {epochs: 40, batch_size: 2, save_steps: 2}
eval: {controls: [], rounds: 1, max_output_tokens: 8}
slurm: {nodes: 2}
"""
SUBMIT = "run", "recipe.yaml", "--slurm", "--save-path", "out", "--json"
STAND_IN = """#!/bin/sh
grep -q no-such "$1" && echo "invalid partition specified" >&2 && exit 1
n=$(($(ls job-* 2>/dev/null | wc -l) + 1)); cp "$1" job-$n; env >environment
echo $n >>queue; echo "Submitted batch job $n"
"""


@pytest.fixture
def stand_in(monkeypatch):
    programs = {"sbatch": STAND_IN, "squeue": "#!/bin/sh\ncat queue", "srun": "#!/bin/sh"}
    programs["scancel"] = '#!/bin/sh\necho "$@" >cancelled'
    for program in write_files(Path("bin"), programs).iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    Path("recipe.yaml").write_text(RECIPE)


def submitted(*flags):
    return {job["stage"]: job for job in json.loads(redraft(*SUBMIT, *flags)[0])["jobs"]}


def options(job):
    return dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", Path(f"job-{job['id']}").read_text()))


def test_stages_wait_for_one_another_and_only_some_take_gpus(stand_in):
    Path(".env").write_text("TEACHER_KEY=a-secret")
    own = "slurm.stages.rollouts={cpus: 8, partition: cpu, options: {constraint: big}}"
    jobs = submitted("--set", "slurm.gpus=8", "--set", own)
    assert list(jobs) == ["checks", "tasks", "rollouts", "dataset", "training", "evaluation"]
    asked = list(map(options, jobs.values()))
    assert [o.get("dependency") for o in asked] == [None, *(f"afterok:{n}" for n in range(1, 6))]
    assert [o.get("gpus-per-node") for o in asked] == ["8", None, None, None, "8", "8"]
    assert [o["nodes"] for o in asked] == ["1", "1", "1", "1", "2", "1"]
    assert ["exclusive" in o for o in asked] == [True, True, False, True, True, True]
    wanted = {"constraint": "big", "partition": "cpu", "time": "1440", "signal": "USR2@1200"}
    assert asked[2].items() >= wanted.items()
    assert "a-secret" not in Path("environment").read_text()
    assert "`scancel 1 2 3 4 5 6`" in redraft(*SUBMIT, status=2)[1]

    Path("queue").write_text("")
    assert "needs the tasks" in redraft(*SUBMIT, "--stage", "training", status=2)[1]
    redraft("run", "recipe.yaml", "--save-path", "out", "--until", "tasks")
    assert list(submitted("--until", "dataset")) == ["rollouts", "dataset"]


def test_a_refused_job_takes_the_earlier_ones_out_of_the_queue(stand_in):
    said = redraft(*SUBMIT, "--set", "slurm.stages.dataset.partition=no-such", status=2)[1]
    assert "refused the job for dataset" in said
    assert "invalid partition" in said
    assert Path("cancelled").read_text() == "1 2 3\n"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"hours": 0.5}, "at most half"),
        ({"options": {"--time": "1:00"}}, "use hours"),
        ({"stages": {"evaluation": {"nodes": 2}}}, "only a training"),
        ({"stages": {"training": {"gpu": 2}}}, "Did you mean 'gpus'"),
    ],
)
def test_settings_that_could_not_work_are_refused(given, said):
    with pytest.raises(UsageError, match=said):
        SlurmSettings.parse(given)


CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
MpiDefault=none
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={home}
SlurmctldPidFile={home}/controller.pid
SlurmdSpoolDir={home}/%n
SlurmdPidFile={home}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 Port=17001 CPUs=2 RealMemory=8000
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port=17002 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def two_nodes():
    assert is_isolated()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["SLURM_CONF"] = f"{home}/slurm.conf"
        host = socket.gethostname().partition(".")[0]
        Path(home, "slurm.conf").write_text(CONFIG.format(host=host, home=home))
        for daemon in (["slurmctld"], ["slurmd", "-N", "localhost"], ["slurmd", "-N", "second"]):
            subprocess.Popen([*daemon, "-D"], stdout=sys.stderr)
        wait_for(lambda: ask("sinfo", "-h", "-o", "%D %T") == "2 idle", seconds=60)
        yield


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


@pytest.mark.skipif(not shutil.which("slurmd") or os.geteuid(), reason="It needs Slurm, and root.")
@isolated
def test_under_slurm_a_training_on_two_nodes_is_warned_saves_and_is_requeued():
    def is_over():
        return not ask("squeue", "-h")

    def log(stage):
        return Path(jobs[stage]["log"]).read_text()

    Path("recipe.yaml").write_text(RECIPE)
    with two_nodes():
        jobs = submitted()
        Path("recipe.yaml").write_text("edited: while it waits")
        wait_for(lambda: saved_steps(Path("out/checkpoint")) or is_over(), seconds=1200)
        ask("scancel", "--signal=USR2", jobs["training"]["id"])
        wait_for(is_over, seconds=1200)
    saved = re.search(r"Saved step (\d+)", log("training"))
    assert saved, log("training")
    assert f"Resuming from checkpoint-{saved[1]}." in log("training")
    assert json.loads(Path("out/checkpoint/job.json").read_text())["ranks"] == 2
    assert Path("out/report.html").exists(), log("evaluation")
