"""The command line. Commands load lazily, so that help is instant."""

import gc
import io
import re
import signal
import sys
import warnings
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Group, Parameter

from redraft.dotenv_file import load_dotenv
from redraft_core.base.allocator import rare_garbage_collection
from redraft_core.base.console import notify, stop_on_hang_up
from redraft_core.base.errors import Failure, UsageError, require_utf8

_HELP_ALL = "--help-all"
app = App(
    name="redraft",
    help="Train and measure agents that turn more rounds into better solutions.",
    help_flags=("--help", "-h", _HELP_ALL),
    help_epilogue="Add `--help` to a command for examples and its common flags, or `--help-all` "
    "for every flag.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_START, _OWN, _MEASURE, _TRAIN, _OTHER = (
    Group(title, sort_key=place)
    for place, title in enumerate(
        ["Get started", "Solve your own problem", "Evaluate a model", "Train a model", "Other"]
    )
)
app["--help"].show = False
app["--version"].group, app["--version"].help = _OTHER, "Print Redraft's version."
_places = count()


def _add(place: App | Group, target: str, help: str, name: str | None = None) -> None:
    """`target` is `module:function`. The command has the function's name, unless given another."""
    parent, group = (place, None) if isinstance(place, App) else (app, place)
    name = name or target.partition(":")[2]
    target = f"redraft.commands.{target}"
    parent.command(target, name=name, help=help, group=group, sort_key=next(_places))


_add(_START, "recipes:demo", "Run the whole pipeline on a CPU, with no key.")
_add(_START, "doctor:doctor", "Check that this machine and your endpoint work.")
_add(_START, "listing:list_builtins", "List the tracks, recipes, presets and tasks.", "list")
_add(_OWN, "solve:solve", "Improve your own code, or predict a column of your table.")
_add(_OWN, "ask:ask", "Answer a question from the web or your documents.")
_add(_MEASURE, "agents:evaluate", "Measure how a model's score grows with more rounds.", "eval")
_add(_MEASURE, "download:download", "Fetch a benchmark's data, or all that a recipe needs.")
_add(_MEASURE, "watch:watch", "Follow a run from another terminal or machine.")
_add(_MEASURE, "report:report", "Compare runs, see their costs, and read what the agent did.")
_add(_MEASURE, "grade:grade", "Grade one solution on one task.")
_add(_MEASURE, "regrade:regrade", "Judge a run's answers again, without running the agent.")
_add(_TRAIN, "recipes:run", "Run a recipe: make data, fine-tune a model and evaluate it.")
_synth = App(name="synth", help="Make tasks and training data, a step at a time.")
_train = App(name="train", help="Plan, run and export a training.")
for _steps in _synth, _train:
    _steps.group, _steps.sort_key, _steps.help_flags = _TRAIN, next(_places), app.help_flags
    app.command(_steps)
_add(_synth, "synth.tasks:tasks", "Make tasks to train or evaluate on.")
_add(_synth, "agents:rollouts", "Have a teacher model work on tasks, and record it.")
_add(_synth, "synth.dataset:dataset", "Turn recorded runs into a training set.")
_add(_synth, "synth.reflex:skills", "Find rules that help a model to recover from tool errors.")
_add(_synth, "synth.reflex:resft", "Turn a model's failures with tools into training data.")
_add(_synth, "synth.experience:experience", "Gather rules and examples for the ExpeL baseline.")
_add(_train, "train.plan:plan", "Tell what a training needs, without a GPU or weights.")
_add(_train, "train.training:sft", "Fine-tune a model on a dataset.")
_add(_train, "train.training:orpo", "Train a model on tasks by reinforcement learning.")
_add(_train, "train.export:export", "Turn a saved step into a Hugging Face model, or quantise one.")
_add(_TRAIN, "serve:serve", "Serve a checkpoint on this machine.")
_add(_OTHER, "export_run:export_run", "Write a run or a dataset for another tool.", "export")
_add(_OTHER, "import_logs:import_logs", "Turn other agents' logs into runs.", "import")
_add(_OTHER, "flags.completion:completion", "Print a script for completion with Tab.")


def _stop(message: str, status: int) -> NoReturn:
    notify(message)
    sys.exit(status)


@rare_garbage_collection()
def main(on_loaded: Callable[[], object] = lambda: None) -> NoReturn:
    # A termination unwinds like Ctrl-C, so that servers and sandboxes are stopped.
    signal.signal(signal.SIGTERM, _interrupt)
    stop_on_hang_up()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    # fla says so whenever a DeltaNet model is planned or exported without a GPU.
    warnings.filterwarnings("ignore", "Triton is not supported on current platform")
    words = _with_replicas_joined(sys.argv[1:])
    try:
        for word in (Path.cwd(), *words):
            require_utf8(word)
        command, bound, _ = app.parse_args(words, exit_on_error=False, print_error=False)
        gc.freeze()  # What has been imported is never garbage.
        on_loaded()
        if command == app.help_print:
            sys.exit(_help(bound.arguments["tokens"], _HELP_ALL in words))
        load_dotenv()
        sys.exit(command(*bound.args, **bound.kwargs))
    except CycloptsError as error:
        from redraft.help.mistakes import explain_mistake

        _stop(f"Error: {explain_mistake(error)}", 2)
    except UsageError as error:
        _stop(f"Error: {error}", 2)
    except Failure as failure:
        _stop(f"Failed: {failure}", 1)
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        _stop(f"Failed: {error}. Mend that, and the same command resumes.", 1)
    except KeyboardInterrupt:
        _stop("Stopped. The same command resumes.", 130)


def _help(words: list[str], is_whole: bool) -> int:
    names, apps, _ = app.parse_commands(words)
    if apps[-1].default_command:
        from redraft.help.terminal import print_help

        print_help(apps[-1], " ".join(names), is_whole)
    else:
        app.help_print(words)
    return 0


def _with_replicas_joined(words: list[str]) -> list[str]:
    """A repeated --base-url becomes one, with commas."""
    joined: list[str] = []
    places: dict[str, int] = {}
    for word in (rest := iter(words)):
        flag, _, url = word.partition("=")
        if not (re.fullmatch(r"--[\w.-]*base-url", flag) and (url := url or next(rest, ""))):
            joined.append(word)
        elif flag in places:
            joined[places[flag]] += f",{url}"
        else:
            joined += [flag, url]
            places[flag] = len(joined) - 1
    return joined


def _interrupt(number: int, frame: object) -> None:
    # `timeout` signals a process and then its group. The second must not cut the clean-up short.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Inside an event loop, Ctrl-C's handler cancels the work in an orderly way.
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)
