"""What a mistyped command is told."""

import shlex

import pytest

from in_process import redraft
from redraft_core.base.errors import UsageError
from redraft_tasks.admission import TaskRejected, reject_if_malformed
from redraft_tasks.settings import RunSettings
from support import ROOT

TASK = ROOT / "examples" / "scripted"


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("evl gaia", "no command 'evl'. Did you mean `redraft eval`? `redraft --help` lists"),
        ("sft tiny", "Did you mean `redraft train sft`?"),
        ("synth task", "Did you mean `redraft synth tasks`?"),
        ("eval gaia --bogus", "has no flag --bogus. `redraft eval --help-all` lists its flags."),
        ("eval gaia --api_key=SECRET", "has no flag --api_key. Did you mean --api-key-env?"),
        ("ask How tall is it?", "did not expect 'tall'. Put quotes around text"),
        ("run tiny --dry-run --set a=1 b=SECRET", "did not expect 'b=...'. Repeat the flag"),
        ("ask", "`redraft ask` needs QUESTION."),
        ("eval gaia --n", "--n needs a value."),
        ("eval gaia --checkpoint", "--checkpoint needs a value."),
        ("eval gaia --n 1 --n 2", "--n is given twice."),
        ("eval gaia --n SECRET", "--n: must be a whole number."),
        ("eval gaia --rounds 1,0", "--rounds: must be more than 0."),
        ("eval gaia --shuffle=SECRET", "--shuffle: must be true or false."),
        ("eval gaia --strategy gredy", "or 'reflexion'. Did you mean 'greedy'?"),
        ("eval gaia --serve.port 99999", "--serve.port: must be at most 65535."),
        ("eval gaia --roles.judge.top-p 2", "--roles.judge.top-p: must be at most 1."),
        ("eval gaia --serve x", "--serve needs a key after a dot."),
        ("completion zs", "SHELL: must be one of bash, zsh, fish. Did you mean zsh?"),
        ("run tiny --dry-run --set eval=3", "tiny: eval: must hold keys with their values"),
        ("run tiny --dry-run --set expected_minutes.x=1", "expected_minutes.x: must be 'checks'"),
        ("run tiny --gpus 0 --until tasks --save-path run", "--gpus and --nodes start at 1"),
        (f"grade {TASK} {TASK}", "is a folder. Name the file in it"),
    ],
)
def test_a_mistake_is_named_with_the_next_step_and_without_its_value(line, told):
    said = redraft(*shlex.split(line), status=2)[1]
    assert told in said
    assert "SECRET" not in said


def test_what_a_teacher_is_told_of_its_file_keeps_its_words():
    with pytest.raises(UsageError, match=r"^f: n: must be more than 0\.$"):
        RunSettings.parse({"n": 0}, "f")
    told = "^f: n: Input should be greater than 0$"
    with pytest.raises(TaskRejected, match=told), reject_if_malformed():
        RunSettings.parse({"n": 0}, "f")


def test_the_list_keeps_names_apart_from_their_descriptions():
    lines = redraft("list", env={"COLUMNS": "80"})[0].splitlines()
    assert any(line.startswith("  agent-reflex-8b-benchmarks  agent-") for line in lines)
    assert max(map(len, lines)) <= 80
