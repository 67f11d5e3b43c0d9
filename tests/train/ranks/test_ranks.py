"""Two CPU ranks under ZeRO-3, against one process."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from redraft_core.base.errors import UsageError
from redraft_core.settings.presets import load_preset
from redraft_train.export.folder import export_step
from redraft_train.job import saved_steps
from redraft_train.ranks.launch import Ranks
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune
from support import HELPERS, descendants, is_alive, start, wait_for
from tiny_models import multimodal_base
from training import assert_same_logits, logged, write_chats

LOGITS_WITHOUT_DEEPSPEED = """
import sys
sys.modules["deepspeed"] = None
from training import assert_same_logits
assert_same_logits()
"""
# From the first save on, gloo's threads run only while the rank's main thread waits.
WITH_STARVED_GLOO = """
import os, pathlib
from redraft.cli import main
from redraft_train.ranks.saving import Saver

def starve_and_save(*arguments, save=Saver.on_save, **options):
    cores = sorted(os.sched_getaffinity(0))
    for thread in pathlib.Path("/proc/self/task").iterdir():
        if (is_gloo := "gloo_run" in (thread / "comm").read_text()):
            os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
        if is_gloo or int(thread.name) == os.getpid():
            os.sched_setaffinity(int(thread.name), {cores[int(os.environ["RANK"]) % len(cores)]})
    save(*arguments, **options)

Saver.on_save = starve_and_save
main()
"""
ZEROS_TIMEOUT = """
import datetime, torch
from redraft_train.zero import start_deepspeed
start_deepspeed("gloo", datetime.timedelta(hours=2))
from deepspeed.utils import groups
print(groups._get_data_parallel_group()._get_backend(torch.device("cpu")).options._timeout)
"""
COMMAND = ("train", "sft", "zero.yaml", "--dataset", "data", "--save-path", "sharded", "--json")


def train_alone(**changes):
    """Returns the settings for the same training under ZeRO-3, which zero.yaml then holds."""
    values = load_preset("sft", "tiny") | {"base_model": str(multimodal_base(Path("base")))}
    values |= {"epochs": 4, "batch_size": 4, "learning_rate": 2e-3, **changes}
    fine_tune(write_chats("data"), SftSettings(**values, micro_batch_size=4), Path("alone"))
    values |= {"zero_stage": 0 if "quantize_base" in changes else 3}
    values |= {"activation_checkpointing": True, "micro_batch_size": 1}
    Path("zero.yaml").write_text(json.dumps(values))
    return SftSettings(**values)


def assert_same_log():
    for key in "loss", "grad_norm", "validation_loss":
        assert logged("sharded", key) == pytest.approx(
            logged("alone", key), abs=1e-4, rel=1e-4 * (key == "grad_norm")
        )


def assert_same_training():
    assert_same_log()
    environment = os.environ | {"PYTHONPATH": str(HELPERS)}
    subprocess.run([sys.executable, "-c", LOGITS_WITHOUT_DEEPSPEED], env=environment, check=True)


def stop_after_a_save(process, sign, others=()):
    folder = Path("sharded")

    def ended():
        return [each.communicate()[1] for each in (process, *others) if each.poll() is not None]

    wait_for(lambda: saved_steps(folder) or ended(), seconds=600)
    assert not ended()
    processes = [member for each in (process, *others) for member in descendants(each)]
    process.send_signal(sign)
    log = process.communicate()[1]
    wait_for(lambda: not any(map(is_alive, processes)), seconds=60)
    assert max(saved_steps(folder)) < len(logged("alone", "loss"))
    return log


def under_torchrun(*program):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    ended = subprocess.run([*torchrun, *program, *COMMAND], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


def test_two_ranks_give_the_losses_and_the_model_of_one():
    settings = train_alone(epochs=1)
    fine_tune(Path("data"), settings, Path("sharded"), Ranks(gpus=2))
    assert_same_log()
    assert_same_logits()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("alone", "shared"), [({}, {"zero_stage": 2}), ({"lora_rank": 4, "quantize_base": True}, {})]
)
def test_two_ranks_that_share_each_sequence_do_too(alone, shared):
    settings = train_alone(epochs=2, **alone)
    changes = {"zero_stage": 0, "context_parallel": 2, **shared}
    fine_tune(Path("data"), settings.model_copy(update=changes), Path("sharded"), Ranks(gpus=2))
    assert_same_log()
    assert_same_logits()


@pytest.mark.slow
def test_zeros_group_waits_as_long_as_a_save_may_take():
    alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    environment = os.environ | alone | {"MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    said = subprocess.check_output(
        [sys.executable, "-c", ZEROS_TIMEOUT], env=environment, text=True
    )
    assert said.splitlines()[-1] == "2:00:00"


@pytest.mark.slow
def test_ranks_end_cleanly_when_gloos_threads_lag_behind():
    train_alone(epochs=1)
    Path("starved.py").write_text(WITH_STARVED_GLOO)
    assert json.loads(under_torchrun("starved.py").stdout)["training"]["steps"] == 3


@pytest.mark.slow
def test_full_training_is_killed_and_resumes_under_the_users_launcher_to_the_same_model():
    settings = train_alone(save_steps=2)
    stop_after_a_save(start(*COMMAND, "--gpus", 2), signal.SIGKILL)
    with pytest.raises(UsageError, match="ranks was 2, now 1"):
        fine_tune(Path("data"), settings, Path("sharded"), Ranks(gpus=1))
    ended = under_torchrun("-m", "redraft")
    assert "Resuming from checkpoint-" in ended.stderr
    assert json.loads(ended.stdout)["training"]["steps"] == 12
    assert_same_training()


@pytest.mark.slow
def test_lora_on_two_nodes_saves_when_one_is_terminated_and_resumes_to_the_same_model():
    settings = train_alone(lora_rank=4, learning_rate=1e-2, save_steps=2)
    nodes = ("--nodes", 2, "--main-address", f"127.0.0.1:{free_port()}")
    second, first = start(*COMMAND, *nodes, "--node-rank", 1), start(*COMMAND, *nodes)
    stop_after_a_save(second, signal.SIGTERM, [first])
    assert f"Saved step {max(saved_steps(Path('sharded')))} of 12" in first.communicate()[1]
    assert first.returncode == second.returncode == 130
    fine_tune(Path("data"), settings, Path("sharded"), Ranks(gpus=2))
    assert_same_training()


@pytest.mark.slow
def test_lora_under_zero_3_in_a_gpus_precision_saves_when_its_terminal_hangs_up():
    settings = train_alone(lora_rank=4, learning_rate=1e-2, save_steps=2)
    terminal, its_other_end = os.openpty()
    process = start(*COMMAND, stderr=its_other_end, preexec_fn=hear_hang_ups)
    wait_for(Path("sharded/logs/node-0.log").exists)
    job = Path("sharded/job.json")  # The rank reads it once it has imported torch.
    job.write_text(job.read_text().replace('"float32"', '"bfloat16"'))
    wait_for(lambda: saved_steps(Path("sharded")) or process.poll() is not None, seconds=600)
    os.close(terminal)
    process.send_signal(signal.SIGHUP)
    assert process.wait() == 130
    last = max(saved_steps(Path("sharded")))
    assert last > settings.save_steps
    assert export_step(Path("sharded"), last, Path("half")).training["dtype"] == "bfloat16"
    half, exact = logged("half", "loss"), logged("alone", "loss")[:last]
    assert half == pytest.approx(exact, abs=0.02)
    assert half != pytest.approx(exact, abs=1e-5)


def hear_hang_ups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.


@pytest.mark.slow
def test_a_waiting_node_stops_with_the_reason_for_which_node_0_was_refused():
    write_chats("data")
    Path("zero.yaml").write_text("{extends: tiny, batch_size: 2, max_length: 8}")
    address = f"127.0.0.1:{free_port()}"
    second = start(*COMMAND, "--nodes", 2, "--main-address", address, "--node-rank", 1)
    wait_for(Path("sharded/logs/node-1.log").exists)
    settings = SftSettings(**load_preset("sft", "zero.yaml"))
    with pytest.raises(UsageError, match="cannot fit max_length"):
        fine_tune(Path("data"), settings, Path("sharded"), Ranks(nodes=2, main_address=address))
    assert "cannot fit max_length" in second.communicate(timeout=120)[1]
    assert second.returncode == 2


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
