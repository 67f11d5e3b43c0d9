"""Runs inside the sandbox: gives a candidate its data, fits its model and writes predictions.

It holds no answers, and nothing that it reports is trusted for a score.
"""

import json
import random
import sys
import traceback
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils import all_estimators

warnings.simplefilter("ignore")
_HELPERS = make_column_selector, make_column_transformer, make_pipeline, make_union
_NAMES = {"np": np, "pd": pd, **dict(all_estimators()), **{f.__name__: f for f in _HELPERS}}


def _read(name: str, id_column: str) -> pd.DataFrame:
    table = pd.read_csv(name, dtype={id_column: str}, index_col=False)
    return table.set_index(id_column)


def _plain(labels: "pd.Series[Any]") -> "pd.Series[str]":
    return labels.dropna().astype(str).str.removesuffix(".0")


def execute(code: str, id_column: str, target: str, numeric: bool) -> tuple[dict[str, Any], Any]:
    """Run `code`, and return its globals and the ids to predict."""
    random.seed(0)
    np.random.seed(0)
    train, test = _read("train.csv", id_column), _read("test.csv", id_column)
    labels = train.pop(target)
    if not numeric:
        texts = pd.read_csv("train.csv", dtype=str, na_filter=False, index_col=False)
        spelled = texts[target].str.strip().set_axis(labels.index)
        spelled = spelled.mask(spelled == "")
        # pandas would turn labels such as 007, None and true into other labels.
        if not _plain(labels).equals(_plain(spelled)):
            labels = spelled
    # A real main module, so that argparse, pickle and multiprocessing work.
    sys.argv = ["candidate.py"]
    Path("candidate.py").write_text(code)
    sys.modules["__main__"] = ModuleType("__main__")
    names = vars(sys.modules["__main__"])
    names |= {**_NAMES, "__file__": "candidate.py", "X": pd.concat([train, test]), "y": labels}
    try:
        exec(compile(code, "candidate.py", "exec"), names)
    except SystemExit as stop:
        if stop.code:
            raise
    return names, test.index


def run_candidate(code: str, id_column: str, target: str, numeric: bool) -> None:
    notes = {}
    try:
        names, ids = execute(code, id_column, target, numeric)
        if not Path("submission.csv").exists():
            if not hasattr(names.get("model"), "fit"):
                raise NameError("`model` is not set to an estimator")
            features, labels, model = names["X"], names["y"], names["model"]
            if not (isinstance(features, pd.DataFrame) and isinstance(labels, pd.Series)):
                raise TypeError("X must stay a DataFrame and y a Series, with their index")
            if not ids.union(labels.index).isin(features.index).all():
                raise ValueError("X must keep the rows of y and of test.csv, with their index")
            model.fit(features.loc[labels.index], labels)
            predictions = np.ravel(model.predict(features.loc[ids]))
            pd.DataFrame({id_column: ids, target: predictions}).to_csv(
                "submission.csv", index=False
            )
            numbers = features.select_dtypes("number")
            if not numbers.empty:
                notes["range"] = f"{numbers.min().min():.4g} to {numbers.max().max():.4g}"
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == "candidate.py"]
        place = f" on line {lines[-1]}" if lines else ""
        # The first line and what its colon introduces. The rest is mostly general advice.
        gist = str(error).strip().replace(":\n", ": ").partition("\n")[0]
        notes["error"] = f"{type(error).__name__}{place}: {gist}"
    Path("notes.json").write_text(json.dumps(notes))
