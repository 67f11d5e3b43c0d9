import json
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from in_process import redraft
from redraft_core.base.errors import UsageError
from support import (
    BASELINE,
    completion,
    descendants,
    is_alive,
    start,
    wait_for,
    write_task,
)

KEY = "sk-test-0123456789"
SLOW = pytest.mark.slow


def submitting(code):
    call = {"id": "1", "function": {"name": "submit", "arguments": json.dumps({"code": code})}}
    return completion(None, "tool_calls", tool_calls=[call], reasoning="A linear model will do.")


def test_help_loads_no_heavy_library():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "redraft", "--help"],
        capture_output=True,
        text=True,
    )
    loaded = {line.split("|")[-1].strip() for line in shown.stderr.splitlines()}
    assert "doctor" in shown.stdout
    assert not loaded & {"pydantic", "aiohttp", "numpy", "torch"}


def test_list():
    assert json.loads(redraft("list", "--json")[0])["recipes"].keys() >= {"arex2-27b", "demo"}


def test_grade_takes_a_script_or_predictions():
    write_task(Path("task"), metric="r2", extra="limits: {seconds: 3}")
    files = {
        "good.py": "\ufeffmodel = LinearRegression()\r\n",
        "slow.py": "while True: pass",
        "near.csv": "id,label\n" + "".join(f"{n},{n + 0.5}\n" for n in range(20, 28)),
        "short.csv": "id,label\n20,1",
    }
    verdicts = []
    for name, text in files.items():
        Path(name).write_text(text)
        verdict = json.loads(redraft("grade", "task", name, "--json")[0])
        verdicts.append((verdict["status"], verdict["score"], "message" in verdict))
    assert verdicts == [
        ("ok", 100, False),
        ("time_limit", 0, True),
        ("ok", 80, False),
        ("invalid_submission", 0, True),
    ]


def test_a_teacher_endpoint_gives_a_dataset_and_its_key_is_written_nowhere(endpoint):
    write_task(Path("task"))
    Path(".env").write_text(f"TEACHER_KEY={KEY}")
    endpoint.play(completion(), submitting("model = 1"), (403, f"refused: {KEY}"), completion())
    command = ("synth", "rollouts", "task", "--model", "big", "--base-url", endpoint.url)
    command += (
        "--api-key-env",
        "TEACHER_KEY",
        "--rounds",
        2,
        "--extra-body",
        '{"top_k": 5}',
        "--json",
    )
    out, err = redraft(*command, status=1)
    assert json.loads(out)["results"][0]["failed"] == 1

    endpoint.play(completion(), submitting(BASELINE))
    (result,) = json.loads(redraft(*command)[0])["results"]
    assert [(p["rounds"], p["score"], p["tokens"]) for p in result["curve"]] == [
        (1, 0, 10),
        (2, 100, 20),
    ]
    assert all(body["top_k"] == 5 for body in endpoint.bodies)
    (run,) = Path("runs").glob("2*")
    card = json.loads(redraft("synth", "dataset", run, "--save-path", "data", "--json")[0])
    assert (card["teachers"], card["stand_in"], card["rows"]) == (["big"], None, {"train": 1})
    written = [path.read_bytes() for path in Path().glob("*/**/*") if path.is_file()]
    assert KEY.encode() not in b"".join(written) + (out + err).encode()


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("evl", "evl"),
        ("eval task --modle x", "--modle"),
        ("eval task --rounds many", "--rounds"),
        ("eval nowhere --model rule-based", "no folder nowhere"),
        ("eval task", "--model is not set"),
        ("eval task/task.yaml", "is a file. Name a track or a folder of tasks"),
        ("eval task --model rule-based --start-index 5", "Lower --start-index"),
        ("eval task --model teacher-larg --base-url URL", "Did you mean 'teacher-large'"),
        ("eval task --control restart --temperature 0", "every restart"),
        ("run dmeo", "Did you mean 'demo'"),
        ("run tiny --set rollouts.model=x --set rollouts.base_url=URL", "no model 'x'"),
        ("run tiny --set train.base_model=./nowhere", "no folder ./nowhere"),
        ("run tiny --set eval_tasks.tables=iris", "share iris"),
        ("run tiny --set eval_tasks.path=nowhere", "no folder nowhere"),
        ("run tiny --set eval.start_index=9", "start"),
        ("train sft tiny --dataset task", "no train.jsonl"),
        ("serve task", "no config.json"),
        ("report task", "not a run"),
        ("synth dataset task", "not a run"),
        ("grade task nothing.py", "Cannot read nothing.py"),
    ],
)
def test_a_mistake_gets_one_message_before_any_work(endpoint, command, told):
    write_task(Path("task"))
    endpoint.respond = lambda body: (404, "unknown model")
    out, err = redraft(*command.replace("URL", endpoint.url).split(), status=2)
    assert (out, err.count("Error:")) == ("", 1)
    assert told in err
    assert not list(Path().glob("runs/2*"))


@pytest.mark.parametrize("backend", ["bubblewrap", pytest.param("none", marks=SLOW)])
@pytest.mark.parametrize(
    "stop",
    [signal.SIGTERM, *(pytest.param(s, marks=SLOW) for s in (signal.SIGINT, signal.SIGKILL))],
)
def test_a_stopped_run_leaves_no_sandbox_and_blames_no_candidate(endpoint, stop, backend):
    write_task(Path("task"))
    spin = "import ctypes; ctypes.CDLL(None).prctl(15, b'spinning')\nwhile True: pass"
    endpoint.respond = lambda body: submitting(spin)
    flags = ("--model", "m", "--base-url", endpoint.url, "--backend", backend, "--save-path", "run")
    process = start("eval", "task", *flags)
    wait_for(lambda: any(is_alive(p) and p.name() == "spinning" for p in descendants(process)))
    family = descendants(process)
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == (-stop if stop == signal.SIGKILL else 130)
    wait_for(lambda: not any(map(is_alive, family)), seconds=30)
    assert '"scored"' not in next(Path("run").rglob("events.jsonl")).read_text()


def test_a_second_termination_does_not_cut_the_clean_up_short(monkeypatch):
    cleaned = []

    def work():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned.append(True)

    monkeypatch.setattr("redraft.cli.load_dotenv", work)
    redraft("doctor", status=130)
    assert cleaned


@pytest.mark.parametrize("trains", [False, pytest.param(True, marks=SLOW)])
def test_doctor_tries_everything(endpoint, monkeypatch, trains):
    if not trains:
        lacking = Mock(side_effect=UsageError("Install the extra."))
        monkeypatch.setattr("redraft.commands.doctor.require_train_extra", lacking)
    endpoint.play((401, "who are you"))
    out, _ = redraft("doctor", "--model", "m", "--base-url", endpoint.url, "--json", status=1)
    found = {check["check"]: check["status"] for check in json.loads(out)["checks"]}
    working = dict.fromkeys(("sandbox", "judge"), "ok")
    working |= dict.fromkeys(("training", "serving"), "ok" if trains else "skipped")
    assert found == {"endpoint": "failed", "mlebench": "skipped", **working}
