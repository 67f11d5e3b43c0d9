"""`export`."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from redraft.commands.output import Json, print_result
from redraft_core.base.errors import UsageError

Trainer = Literal["openai", "axolotl", "ms-swift", "llama-factory", "trl"]


def export_run(
    source: Annotated[
        Path, Parameter(help="A dataset; or a run, a folder of runs, or a recipe's output.")
    ],
    /,
    *,
    format: Annotated[
        Literal["atif", Trainer],
        Parameter(
            help="`atif`, the Agent Trajectory Interchange Format, for runs. For a dataset, the "
            "trainer that will read it."
        ),
    ] = "atif",
    split_turns: Annotated[
        bool,
        Parameter(
            help="Give each trained turn a row of its own. Use it if the base model's chat "
            "template drops the reasoning of earlier turns.",
            show_default=False,
        ),
    ] = False,
    tokens_for: Annotated[
        str | None,
        Parameter(
            help="Write token ids in place of text, exactly as `redraft train sft` makes them with "
            "this preset or YAML file."
        ),
    ] = None,
    include_private: Annotated[
        bool,
        Parameter(
            help="Also export benchmark questions that may not be published.", show_default=False
        ),
    ] = False,
    save_path: Annotated[
        Path | None,
        Parameter(
            help="The folder for the files. Default: `SOURCE/atif` for runs, and `SOURCE-FORMAT` "
            "for a dataset."
        ),
    ] = None,
    json: Json = False,
) -> None:
    is_dataset = (source / "train.jsonl").is_file()
    if format == "atif":
        if is_dataset:
            raise UsageError(
                f"{source} is a dataset, and ATIF is for runs. Name a trainer with --format: "
                "openai, axolotl, ms-swift, llama-factory or trl."
            )
        if split_turns or tokens_for:
            raise UsageError("--split-turns and --tokens-for are for datasets, and not for ATIF.")
        _export_runs(source, save_path or source / format, include_private, json)
        return
    if not is_dataset:
        raise UsageError(_not_a_dataset(source, format))
    from redraft_synth.formats.trainers import export

    if tokens_for and format not in export.TAKE_TOKENS:
        raise UsageError("--tokens-for is for axolotl, llama-factory and trl.")
    if split_turns and (tokens_for or format not in export.MAY_SPLIT):
        raise UsageError("--split-turns is for axolotl and ms-swift, without --tokens-for.")
    # Beside the dataset, since `datasets` may take files in its subfolders for its own.
    named = source.resolve() if source.name in ("", "..") else source
    folder = save_path or named.with_name(f"{named.name}-{format}")
    export.check_export(source, folder, include_private)
    if tokens_for:
        from redraft.commands.train.tokens import tokens_of

        with tokens_of(source, tokens_for) as tokens:
            done = export.export_dataset(source, format, folder, tokens=tokens)
    else:
        done = export.export_dataset(source, format, folder, split_turns)
    result = {"path": folder, **msgspec.structs.asdict(done)}
    print_result(json, result, export.summary_of(done, str(folder)))


def _not_a_dataset(source: Path, format: str) -> str:
    if (source / "dataset" / "train.jsonl").is_file():
        return f"--format {format} takes a dataset. This recipe's is {source / 'dataset'}."
    return (
        f"--format {format} takes a dataset, which is a folder with train.jsonl, and {source} is "
        "none. `redraft synth dataset` makes one of a run, and --format atif exports a run itself."
    )


def _export_runs(run: Path, folder: Path, include_private: bool, json: bool) -> None:
    from redraft_synth.formats.atif import export_runs

    done = export_runs(run, folder, include_private)
    text = (
        f"Exported to {done.path}. Cases: {done.cases} ({done.failed} failed, "
        f"{done.unfinished} unfinished). Files: {done.files}."
    )
    text += f" Left out, as not begun: {done.not_begun}." if done.not_begun else ""
    text += "".join(f"\nNote: {label}." for label in done.stand_ins)
    text += "\nThe folder holds benchmark questions. Never publish it." if done.is_private else ""
    print_result(json, done, text)
