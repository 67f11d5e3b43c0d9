"""`export`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from redraft.commands.output import Json, print_result


def export_run(
    run: Annotated[Path, Parameter(help="A run, a folder of runs, or a recipe's output.")],
    /,
    *,
    format: Annotated[
        Literal["atif"], Parameter(help="The Agent Trajectory Interchange Format.")
    ] = "atif",
    include_private: Annotated[
        bool, Parameter(help="Export questions that may not be published.", show_default=False)
    ] = False,
    save_path: Annotated[
        Path | None, Parameter(help="The folder for the files. Default: RUN/atif.")
    ] = None,
    json: Json = False,
) -> None:
    from redraft_synth.formats.atif import export_runs

    done = export_runs(run, save_path or run / format, include_private)
    text = (
        f"Exported to {done.path}. Cases: {done.cases} ({done.failed} failed, "
        f"{done.unfinished} unfinished). Files: {done.files}."
    )
    text += f" Left out, as not begun: {done.not_begun}." if done.not_begun else ""
    text += "".join(f"\nNote: {label}." for label in done.stand_ins)
    text += "\nThe folder holds benchmark questions. Never publish it." if done.is_private else ""
    print_result(json, done, text)
