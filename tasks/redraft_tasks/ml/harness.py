"""Runs inside the sandbox: gives a candidate its data, fits its model and writes predictions.

It holds no answers, and nothing that it reports is trusted for a score.
"""

import json
import random
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils import all_estimators

warnings.simplefilter("ignore")
_HELPERS = make_column_selector, make_column_transformer, make_pipeline, make_union
_NAMES = {"np": np, "pd": pd, **dict(all_estimators()), **{f.__name__: f for f in _HELPERS}}


def execute(code: str, id_column: str, target: str, numeric: bool) -> tuple[dict[str, Any], Any]:
    """Run `code`, and return its globals and the ids to predict."""
    random.seed(0)
    np.random.seed(0)
    # Read as text, an id such as 007 and a label such as None keep their spelling.
    labels = None if numeric else {target: lambda cell: cell.strip() or None}
    train = pd.read_csv("train.csv", dtype={id_column: str}, converters=labels).set_index(id_column)
    test = pd.read_csv("test.csv", dtype={id_column: str}).set_index(id_column)
    features = pd.concat([train.drop(columns=target), test])
    names = {**_NAMES, "__name__": "__main__", "X": features, "y": train[target]}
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
