"""A real Ray cluster of two nodes. It starts only where loopback is the only network."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import in_process
from isolated import is_isolated, isolated
from redraft_core.base.errors import UsageError
from redraft_core.store.record import replay
from redraft_tasks.settings import RunSettings
from support import BASELINE, completion, is_alive, redraft, start, wait_for, write_task

HEAD = "127.0.0.1:6399"
MULTI_NODE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
"""On Linux too, 0 keeps a process's address on loopback."""
KEY = "a-secret-for-this-test"


@contextmanager
def cluster():
    """Its head alone. Yields a function that adds the second node, and returns its process."""
    assert is_isolated()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # With this file, the head does not probe for a cloud's metadata service.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ |= {"HOME": home, "RAY_TMPDIR": home, MULTI_NODE: "0"}
        ray = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1"]
        subprocess.run([ray[0], "get-auth-token", "--generate"], check=True, capture_output=True)
        ray += ["--disable-usage-stats", "--object-store-memory=80000000"]
        subprocess.run([*ray, "--head", "--port=6399", "--include-dashboard=false"], check=True)

        def add_node():
            before = named("raylet")
            joining = [*ray, f"--address={HEAD}", "--node-ip-address=127.0.0.2"]
            subprocess.run(joining, check=True, env=os.environ | {MULTI_NODE: "1"})
            (second,) = named("raylet") - before
            return second

        yield add_node


def named(name):
    return {
        each for each in psutil.process_iter() if each.name().startswith(name) and is_alive(each)
    }


def outcomes(run):
    found = {}
    for path in Path(run).glob("cases/*/*/*/result.json"):
        result, state = json.loads(path.read_text()), replay(path.parent)[0]
        said = [call.reply.message.content for _, call in state.calls]
        found[path.parent.relative_to(run)] = result["status"], result["rounds"], said
    return found


@isolated
def test_a_node_plays_the_cases_as_one_process_does():
    tools = "--builtin", "tools", "--environments", "billing", "--variants", 4
    in_process.redraft("synth", "tasks", *tools, "--save-path", "tasks")
    command = "synth", "rollouts", "tasks", "--noise", 0.3, "--save-path"
    in_process.redraft(*command, "alone")
    with cluster():
        assert "1 Ray node" in redraft(*command, "ray", "--ray", HEAD)[1]
    assert outcomes("ray") == outcomes("alone") != {}


@pytest.mark.slow
@isolated
def test_results_equal_one_processs_also_when_a_worker_and_a_node_are_killed(endpoint):
    for n in range(6):
        write_task(Path(f"tasks/t{n}"), *(["r2"] if n % 2 else []))
    Path(".env").write_text(f"KEY={KEY}")
    gate, held = threading.Event(), []

    def respond(body):
        if len(body["messages"]) > 2 and not gate.is_set():
            held.append(body)
            gate.wait()
        return completion(f"```\n# After {len(body['messages'])} messages.\n{BASELINE}\n```")

    endpoint.respond = respond
    command = "eval", "tasks", "--model", "m", "--base-url", endpoint.url, "--api-key-env", "KEY"
    command += "--actions", "reply", "--rounds", 2, "--concurrency", 4
    gate.set()
    redraft(*command, "--save-path", "alone")
    assert len(outcomes("alone")) == 6
    assert "Cannot join a Ray cluster" in redraft(*command, "--ray", HEAD, status=2)[1]

    with cluster() as add_node:
        second_node = add_node()
        spread = *command, "--ray", HEAD, "--json", "--save-path"
        prices = "--input-price", 1e5, "--output-price", 1e5  # A call costs 1.
        assert (
            "higher --spending-cap"
            in redraft(*spread, "ray", *prices, "--spending-cap", 3, status=1)[1]
        )
        assert len(outcomes("ray")) < 6
        out, err = redraft(*spread, "ray", *prices)
        assert "2 Ray nodes" in err
        assert "12.00 spent" in err
        assert json.loads(out)["results"][0]["failed"] == 0
        assert outcomes("ray") == outcomes("alone")

        gate.clear()
        process = start(*spread, "killed")
        wait_for(lambda: len(held) == 4)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
        wait_for(lambda: not named("ray::Node") | named("bwrap"), seconds=60)

        process = start(*spread, "killed")
        wait_for(lambda: len(held) == 8)
        (on_the_head,) = named("ray::Node") - set(second_node.children())
        on_the_head.kill()
        wait_for(lambda: len(held) == 10)
        for each in [second_node, *second_node.children()]:
            each.kill()
        gate.set()
        err = process.communicate()[1]
    assert process.returncode == 0, err
    assert "its cases move on" in err
    assert outcomes("killed") == outcomes("alone")
    assert {headers["Authorization"] for headers in endpoint.headers} == {f"Bearer {KEY}"}


@pytest.mark.parametrize("address", ["local", "", "ray://head:10001", "head"])
def test_no_address_makes_ray_start_a_cluster(address):
    with pytest.raises(UsageError, match="running cluster"):
        RunSettings.parse({"ray": address})


def test_nothing_imports_ray_or_submitit_unasked():
    code = (
        "import sys, redraft.recipes.pipeline, redraft.commands.recipes, redraft.commands.agents\n"
    )
    code += "print(sys.modules.keys() & {'ray', 'submitit'})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
