"""Part of solution.py: its command line. Each import from Redraft is replaced by that module."""

import argparse
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from redraft.solve.tables.forms import FORMS
from redraft_tasks.families.ml.in_sandbox import run_candidate


def read_csv(path: Path, needed: list[str]) -> pd.DataFrame:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            table = pd.read_csv(path, dtype=str, na_filter=False, index_col=False)
    except pd.errors.ParserWarning:  # pandas would drop the last cells, and shift the others.
        sys.exit(f"{path} has a row with more cells than its header.")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read {path} as UTF-8 CSV: {error}")
    if missing := [name for name in needed if name not in table]:
        sys.exit(f"{path} has no column {missing[0]!r}. It needs commas, and train.csv's names.")
    if not len(table):
        sys.exit(f"{path} has no rows.")
    return table


def check_spelling(new: pd.DataFrame, train: pd.DataFrame) -> None:
    for name in new.columns:
        known, given = train[name][train[name] != ""], new[name][~new[name].isin(["", "NA", "NaN"])]
        for form, pattern in FORMS.items():
            odd = given[~given.str.fullmatch(pattern)]
            if len(odd) and len(known) and known.str.fullmatch(pattern).all():
                sys.exit(f"{name!r} has {odd.iloc[0]!r}, where train.csv has only {form}.")


def predict(
    code: str, train: pd.DataFrame, new: pd.DataFrame, task: dict[str, Any]
) -> pd.DataFrame:
    """Gives the code its data in the same way as when it was scored."""
    row, target, home = task["row"], task["target"].lower(), Path.cwd()
    labels = {spelled: plain for plain, spelled in task["labels"].items()}
    train = train.sample(frac=1, random_state=0, ignore_index=True)
    train[target] = train.pop(task["target"]).replace(labels)
    new = new.set_axis(range(len(train), len(train) + len(new)))
    classes = list(task["labels"]) if task["probabilities"] else []
    with tempfile.TemporaryDirectory() as folder:  # noqa: TID251, as this runs without Redraft
        os.chdir(folder)
        train.to_csv("train.csv", index_label=row)
        new.to_csv("test.csv", index_label=row)
        guess = {f"{target}_{label}": 1 / len(classes) for label in classes}
        sample = pd.DataFrame(guess or {target: train[target].iloc[0]}, new.index)
        sample.to_csv("sample_submission.csv", index_label=row)
        run_candidate(code, row, target, not labels, "there is no fit_predict", classes)
        error = json.loads(Path("notes.json").read_text()).get("error")
        made = None if error else read_csv(Path("submission.csv"), [row, *sample.columns])
        os.chdir(home)
    if made is None:
        sys.exit(f"The model failed: {error}")
    return as_the_user_spells(made.set_index(made[row].astype(float)).loc[new.index], task)


def as_the_user_spells(made: pd.DataFrame, task: dict[str, Any]) -> pd.DataFrame:
    target, labels = task["target"], task["labels"]
    if task["probabilities"]:
        chances = made[[f"{target.lower()}_{label}" for label in labels]]
        likeliest = chances.astype(float).set_axis(list(labels.values()), axis=1).idxmax(axis=1)
        chances.columns = [f"{target}_{label}" for label in labels.values()]
        result = pd.concat([likeliest.rename(target), chances], axis=1)
        is_valid = chances.astype(float).ge(-1e-6).all(axis=None)
    else:
        given = made[target.lower()]
        if labels:
            given = given.str.strip().str.replace(r"^(-?\d+)\.0*$", r"\1", regex=True).map(labels)
        result = given.to_frame(target)
        numbers = pd.to_numeric(given, errors="coerce").abs()
        is_valid = (given.notna() if labels else numbers < float("inf")).all()
    if not is_valid:
        sys.exit("The model failed: it gave some rows no valid prediction.")
    return result.reset_index(drop=True)


def main(code: str, task: dict[str, Any]) -> None:
    here, parser = Path(__file__).parent, argparse.ArgumentParser(description=__doc__)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.add_argument("new", nargs="?", type=Path, default=here / "new.csv")
    parser.add_argument("--train", type=Path, default=here / "train.csv")
    parser.add_argument("--output", type=Path, default=Path("predictions.csv"))
    given, features = parser.parse_args(), task["features"]
    if given.output.resolve() in (given.new.resolve(), given.train.resolve()):
        sys.exit(f"{given.output} is an input. Give another --output.")
    train, new = read_csv(given.train, [*features, task["target"]]), read_csv(given.new, features)
    check_spelling(new[features], train)
    made = predict(code, train[[*features, task["target"]]], new[features], task)
    others = [name for name in new.columns if name not in made]
    shown = new[[name for name in others if name not in features or name in task["identifying"]]]
    shown = new[others] if shown.empty or shown.duplicated().any() else shown
    shown = shown.rename(columns={"Unnamed: 0": ""})
    try:
        given.output.parent.mkdir(parents=True, exist_ok=True)
        pd.concat([shown, made], axis=1).to_csv(given.output, index=False)
    except OSError as error:
        sys.exit(f"Cannot write {given.output}: {error.strerror}.")
    print(f"Wrote {len(made)} prediction{'s' * (len(made) != 1)} to {given.output}.")
