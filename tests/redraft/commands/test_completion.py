"""Tab, in real shells."""

import shutil
import subprocess
from pathlib import Path

import pytest

from in_process import redraft

TAB = {
    "bash": """source ./script; COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _redraft; echo "${COMPREPLY[@]}"
        if [[ ! $COMPREPLY && $(complete -p) = *"-o default"* ]]; then
            compgen -f "${COMP_WORDS[-1]}"
        fi""",
    "fish": "source script; complete --do-complete $argv[-1] | cut -f1",
    # Its completion needs a terminal. The line is then run, and gives its last word.
    "zsh": """zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'autoload compinit; compinit -u -D; source ./script'
        zpty -w shell 'redraft() { echo $@[-1] > word; exit }'
        zpty -w shell "$1"$'\\t'; zpty -r shell > /dev/null; cat word""",
}


@pytest.mark.parametrize("shell", TAB)
def test_commands_flags_choices_and_paths_are_completed(shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    Path("script").write_text(redraft("completion", shell)[0])
    for typed, completed in (
        ("redraft rep", "report"),
        ("redraft synth roll", "rollouts"),
        ("redraft eval gaia --concu", "--concurrency"),
        ("redraft eval gaia --control bl", "blind"),
        ("redraft eval scr", "script"),
        ("redraft run scr", "script"),
        ("redraft train sft tiny --save-p", "--save-path"),
    ):
        command = [shell, "-c", TAB[shell], shell, typed]
        assert subprocess.check_output(command, text=True, timeout=120).split() == [completed]
