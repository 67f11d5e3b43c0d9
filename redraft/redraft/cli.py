"""The command line. Commands load lazily, so that help is instant."""

import gc
import io
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from redraft.dotenv_file import load_dotenv
from redraft.importing import uncollected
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

_ORPO = (
    "Reinforcement learning on tasks: On-Policy Reflective Policy Optimization, which is not the "
    "preference method of that name."
)

for _order, _parent, _name, _target, _help in (
    (0, app, "demo", "recipes:demo", "Run the whole pipeline on a CPU, with no key."),
    (1, app, "run", "recipes:run", "Run a recipe: synthesise, fine-tune, serve, evaluate."),
    (0, _synth, "tasks", "synth.tasks:tasks", "Make tasks, and admit them by running them."),
    (1, _synth, "rollouts", "agents:rollouts", "Have a teacher work on tasks."),
    (2, _synth, "dataset", "synth.dataset:dataset", "Turn runs into a training set."),
    (
        3,
        _synth,
        "skills",
        "synth.reflex:skills",
        "Mine recovery skills from episodes with noisy tools.",
    ),
    (
        4,
        _synth,
        "resft",
        "synth.reflex:resft",
        "Turn a policy's failures into recoveries to train on.",
    ),
    (0, _train, "plan", "train.plan:plan", "Tell what a training needs, without a GPU or weights."),
    (1, _train, "sft", "train.training:sft", "Supervised fine-tuning on a dataset."),
    (2, _train, "orpo", "train.training:orpo", _ORPO),
    (3, _train, "export", "train.export:export", "Turn a saved step into a Hugging Face folder."),
    (4, app, "serve", "serve:serve", "Serve a checkpoint on this machine."),
    (5, app, "eval", "agents:evaluate", "Evaluate a model across round budgets."),
    (6, app, "grade", "grade:grade", "Grade one candidate on one task."),
    (6, app, "regrade", "regrade:regrade", "Judge a run's answers again, without the agent."),
    (
        7,
        app,
        "report",
        "report:report",
        "Compare runs, show what rounds cost, and browse trajectories.",
    ),
    (7, app, "export", "export_run:export_run", "Write a run's trajectories as ATIF, for Harbor."),
    (
        8,
        app,
        "list",
        "listing:list_builtins",
        "List the tracks, recipes, presets and built-in tasks.",
    ),
    (8, app, "download", "download:download", "Fetch a track's data, or all that a recipe needs."),
    (
        9,
        app,
        "doctor",
        "doctor:doctor",
        "Try out the sandbox, the graders, training and an endpoint, or a GPU node.",
    ),
    (9, app, "completion", "completion:completion", "Print a script for completion with Tab."),
):
    _parent.command(f"redraft.commands.{_target}", name=_name, help=_help, sort_key=_order)


def _stop(message: str, status: int) -> NoReturn:
    notify(message)
    sys.exit(status)


def main(on_loaded: Callable[[], object] = lambda: None) -> NoReturn:
    # A termination unwinds like Ctrl-C, so that servers and sandboxes are stopped.
    signal.signal(signal.SIGTERM, _interrupt)
    stop_on_hang_up()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    words = _with_replicas_joined(sys.argv[1:])
    try:
        for word in (Path.cwd(), *words):
            require_utf8(word)
        with uncollected():
            command, bound, _ = app.parse_args(words, exit_on_error=False, print_error=False)
            gc.freeze()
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
