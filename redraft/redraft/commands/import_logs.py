"""`import`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from redraft.commands.output import Json, output_folder, print_result
from redraft_core.base.console import counted


def import_logs(
    path: Annotated[Path, Parameter(help="A log, or a folder with logs at any depth.")],
    /,
    *,
    format: Annotated[
        Literal["atif", "algotune"],
        Parameter(
            help="`atif` reads the Agent Trajectory Interchange Format, and `algotune` reads the "
            "pages of AlgoTune's published runs."
        ),
    ] = "atif",
    save_path: Annotated[
        Path | None, Parameter(help="A new folder for the runs. Default: runs/TIMESTAMP.")
    ] = None,
    json: Json = False,
) -> None:
    from redraft_synth.formats.importing.runs import import_runs

    with output_folder(save_path, "import", path, format) as folder:
        done = import_runs(path, format, folder)
    cases = counted(sum(run.cases for run in done.runs), "case")
    lines = [f"Imported {cases} to {done.path}. Files skipped: {len(done.skipped)}."]
    lines += [f"{run.path}: {run.model}, {counted(run.cases, 'case')}." for run in done.runs]
    for run in done.runs:
        for note in run.notes:
            is_general = all(note in other.notes for other in done.runs)
            lines.append(f"Note{'' if is_general else f' on {run.path.name}'}: {note}.")
    lines += ["The folder holds benchmark questions. Never publish it."] * done.is_private
    print_result(json, done, "\n".join(dict.fromkeys(lines)))
