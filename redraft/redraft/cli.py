"""The command line. Commands load lazily, so that help is instant."""

import gc
import io
import re
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from redraft.dotenv_file import load_dotenv
from redraft_core.base.allocator import rare_garbage_collection
from redraft_core.base.console import notify, stop_on_hang_up
from redraft_core.base.errors import Failure, UsageError, require_utf8

app = App(
    name="redraft",
    help="Train and measure agents that turn more rounds into better solutions.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
_synth = App(name="synth", help="Make tasks, trajectories, skills and datasets.", sort_key=2)
_train = App(name="train", help="Fine-tune a model.", sort_key=3)
app.command(_synth)
app.command(_train)


def _add(parent: App, order: int, target: str, help: str, name: str | None = None) -> None:
    """`target` is `module:function`. The command has the function's name, unless given another."""
    name = name or target.partition(":")[2]
    parent.command(f"redraft.commands.{target}", name=name, help=help, sort_key=order)


_ORPO = (
    "Reinforcement learning on tasks: On-Policy Reflective Policy Optimization, which is not the "
    "preference method of that name."
)
_DOCTOR = "Try out the sandbox, the graders, training and an endpoint, or a GPU node."
_add(app, 0, "recipes:demo", "Run the whole pipeline on a CPU, with no key.")
_add(app, 0, "solve:solve", "Improve your own folder, table or task, and keep the result.")
_add(app, 0, "ask:ask", "Answer a question from the web or your documents, with checked sources.")
_add(app, 1, "recipes:run", "Run a recipe: synthesise, fine-tune, serve, evaluate.")
_add(_synth, 0, "synth.tasks:tasks", "Make tasks, and admit them by running them.")
_add(_synth, 1, "agents:rollouts", "Have a teacher work on tasks.")
_add(_synth, 2, "synth.dataset:dataset", "Turn runs into a training set.")
_add(_synth, 3, "synth.reflex:skills", "Mine recovery skills from episodes with noisy tools.")
_add(_synth, 4, "synth.reflex:resft", "Turn a policy's failures into recoveries to train on.")
_add(_synth, 5, "synth.experience:experience", "Gather rules and examples for the baseline ExpeL.")
_add(_train, 0, "train.plan:plan", "Tell what a training needs, without a GPU or weights.")
_add(_train, 1, "train.training:sft", "Supervised fine-tuning on a dataset.")
_add(_train, 2, "train.training:orpo", _ORPO)
_add(_train, 3, "train.export:export", "Turn a saved step into a Hugging Face folder.")
_add(app, 4, "serve:serve", "Serve a checkpoint on this machine.")
_add(app, 5, "agents:evaluate", "Evaluate a model across round budgets.", "eval")
_add(app, 6, "grade:grade", "Grade one candidate on one task.")
_add(app, 6, "regrade:regrade", "Judge a run's answers again, without the agent.")
_add(app, 7, "watch:watch", "Follow a run from another terminal or machine.")
_add(app, 7, "report:report", "Compare runs, show what rounds cost, and browse trajectories.")
_add(app, 7, "export_run:export_run", "Write a run as ATIF, or a dataset for a trainer.", "export")
_add(app, 7, "import_logs:import_logs", "Read other agents' logs into runs.", "import")
_add(
    app, 8, "listing:list_builtins", "List the tracks, recipes, presets and built-in tasks.", "list"
)
_add(app, 8, "download:download", "Fetch a track's data, or all that a recipe needs.")
_add(app, 9, "doctor:doctor", _DOCTOR)
_add(app, 9, "flags.completion:completion", "Print a script for completion with Tab.")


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
        load_dotenv()
        sys.exit(command(*bound.args, **bound.kwargs))
    except CycloptsError as error:
        _stop(f"Error: {_explain(error)}", 2)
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


def _explain(error: CycloptsError) -> str:
    import pydantic

    from redraft_core.settings.base import explain

    for cause in (error.__cause__, error.__context__):
        if isinstance(cause, pydantic.ValidationError):
            return explain(cause, as_flag=True)
    return str(error)
