"""`watch`: the live view of runs that another command plays, here or on a cluster."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from redraft.commands.output import print_json
from redraft_core.base.console import screen
from redraft_core.base.errors import UsageError
from redraft_eval.live.facts import facts
from redraft_eval.live.runs import FollowedFolder
from redraft_eval.live.view import View


def watch(
    run: Annotated[Path, Parameter(help="A run, a folder of runs, or a recipe's output.")],
    /,
    *,
    once: Annotated[
        bool, Parameter(help="Show the run as it is now, and exit.", show_default=False)
    ] = False,
    follow: Annotated[
        bool,
        Parameter(
            help="Keep watching until Ctrl-C, even if the run has stopped or its folder is not "
            "there yet, as with a job in a queue.",
            show_default=False,
        ),
    ] = False,
    json: Annotated[
        bool, Parameter(help="Print the run's present state as JSON, and exit.", show_default=False)
    ] = False,
) -> None:
    if follow and (once or json):
        raise UsageError("--follow never ends, so it does not go with --once or --json.")
    if not (follow or run.exists()):
        raise UsageError(f"There is no folder {run}. To wait for it, add --follow.")
    followed = FollowedFolder(run)
    if not (followed.runs or followed.may_get_runs):
        raise UsageError(f"{run} is not a run, a folder of runs or a recipe's output.")
    if json:
        print_json({"runs": [facts(each) for each in followed.runs]})
        return
    # Ctrl-C is the usual way to leave, and does nothing to the run.
    with screen() as terminal, suppress(KeyboardInterrupt):
        view, pause = View(followed, terminal), 0.0
        while not once and (follow or not followed.is_over):
            time.sleep(pause)
            pause = view.refresh()
        view.show(is_last=followed.is_over)
