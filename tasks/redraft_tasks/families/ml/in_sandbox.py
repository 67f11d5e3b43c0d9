"""Runs inside the sandbox: gives a candidate its data, fits its model and writes predictions.

A candidate defines `fit_predict`, sets `model`, or writes submission.csv itself.
It holds no answers, and nothing that it reports is trusted for a score.
"""

import json
import random
import re
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_any_real_numeric_dtype
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils import all_estimators

warnings.simplefilter("ignore")
_HELPERS = make_column_selector, make_column_transformer, make_pipeline, make_union
_NAMES = {"np": np, "pd": pd, **dict(all_estimators()), **{f.__name__: f for f in _HELPERS}}
FUNCTION = r"(?m)^def fit_predict\b"
Tables = tuple[pd.DataFrame, "pd.Series[Any]", pd.DataFrame]
"""The training rows, their labels and the rows to predict, by id."""


def _read(name: str, id_column: str, *texts: str) -> pd.DataFrame:
    table = pd.read_csv(name, dtype=dict.fromkeys((id_column, *texts), str), index_col=False)
    return table.set_index(id_column)


def _texts(table: pd.DataFrame) -> set[str]:
    kinds = {name: pd.api.types.infer_dtype(table[name]) for name in table.columns}
    return {name for name, kind in kinds.items() if kind in ("string", "mixed-integer", "mixed")}


def _plain(labels: "pd.Series[Any]") -> "pd.Series[str]":
    return labels.dropna().astype(str).str.removesuffix(".0")


def _load(id_column: str, target: str, numeric: bool) -> Tables:
    train, test = _read("train.csv", id_column), _read("test.csv", id_column)
    # A code such as 12 must not be text in one table and a number in the other.
    if unlike := (_texts(train) ^ _texts(test)) - {target}:
        train, test = (_read(name, id_column, *unlike) for name in ("train.csv", "test.csv"))
    labels = train.pop(target)
    if not numeric:
        texts = pd.read_csv("train.csv", dtype=str, na_filter=False, index_col=False)
        spelled = texts[target].str.strip().set_axis(labels.index)
        spelled = spelled.mask(spelled == "")
        # pandas would turn labels such as 007, None and true into other labels.
        is_fraction = labels.dtype.kind == "f" and (labels % 1).any()  # No classifier takes one.
        if is_fraction or not _plain(labels).equals(_plain(spelled)):
            labels = spelled
    return train, labels, test


def _split_arguments(
    train: pd.DataFrame, labels: "pd.Series[Any]", test: pd.DataFrame
) -> dict[str, Any]:
    """Copies that are numbered from 0, as code that splits them by position expects."""
    parts: dict[str, Any] = {"X_train": train, "y_train": labels, "X_test": test[train.columns]}
    return {name: part.reset_index(drop=True) for name, part in parts.items()}


def _execute(code: str, tables: Tables) -> dict[str, Any]:
    random.seed(0)
    np.random.seed(0)
    # A real main module, so that argparse, pickle and multiprocessing work.
    sys.argv = ["candidate.py"]
    Path("candidate.py").write_text(code)
    sys.modules["__main__"] = ModuleType("__main__")
    names = vars(sys.modules["__main__"])
    names |= {**_NAMES, "__file__": "candidate.py", **_split_arguments(*tables)}
    if not re.search(FUNCTION, code):  # With fit_predict, a stray X or y should be a NameError.
        train, labels, test = tables
        names |= {"X": pd.concat([train, test]), "y": labels.copy()}
    try:
        exec(compile(code, "candidate.py", "exec"), names)
    except SystemExit as stop:
        if stop.code:
            raise
    return names


def explore(code: str, id_column: str, target: str, numeric: bool) -> None:
    _execute(code, _load(id_column, target, numeric))


def _probabilities(returned: Any, tables: Tables, classes: Sequence[str]) -> dict[str, Any]:
    """By label. The columns are in the order in which scikit-learn sorts y_train's labels."""
    order = sorted(classes, key=float if is_any_real_numeric_dtype(tables[1]) else str)
    table, shape = np.asarray(returned), (len(tables[2]), len(classes))
    is_numbers = table.dtype.kind in "fiu" or pd.api.types.infer_dtype(table.ravel()) == "floating"
    if is_numbers and len(classes) == 2 and table.shape in (shape[:1], (shape[0], 1)):
        table = np.column_stack([1 - table, table])
    if table.shape != shape or not is_numbers:
        got = f"the shape {table.shape}" if is_numbers or table.ndim != 1 else "labels"
        raise ValueError(f"predict_proba's result of the shape {shape} is needed, and not {got}")
    return dict(zip(order, table.T.astype(float), strict=True))


def _one_each(returned: Any, count: int) -> Any:
    if np.shape(returned) not in ((count,), (count, 1)):
        got = f"the shape {np.shape(returned)}" if np.ndim(returned) else type(returned).__name__
        raise ValueError(f"fit_predict must return {count} predictions, and returned {got}")
    return returned


def _from_estimator(
    names: dict[str, Any], ids: "pd.Index[Any]", notes: dict[str, str], method: str
) -> Any:
    features, labels, model = names["X"], names["y"], names["model"]
    if not (isinstance(features, pd.DataFrame) and isinstance(labels, pd.Series)):
        raise TypeError("X must stay a DataFrame and y a Series, with their index")
    if not ids.union(labels.index).isin(features.index).all():
        raise ValueError("X must keep the rows of y and of test.csv, with their index")
    model.fit(features.loc[labels.index], labels)
    if not (numbers := features.select_dtypes("number")).empty:
        notes["range"] = f"{numbers.min().min():.4g} to {numbers.max().max():.4g}"
    return getattr(model, method)(features.loc[ids])


def run_candidate(
    code: str, id_column: str, target: str, numeric: bool, lacking: str, classes: Sequence[str]
) -> None:
    """`lacking` is the error message for code that predicts in none of the three ways.

    With `classes`, the predictions are their probabilities.
    """
    notes: dict[str, str] = {}
    try:
        tables = _load(id_column, target, numeric)
        names, ids = _execute(code, tables), tables[2].index
        if not Path("submission.csv").exists():
            if callable(names.get("fit_predict")):
                returned = names["fit_predict"](*_split_arguments(*tables).values())
                predictions = returned if classes else _one_each(returned, len(ids))
            elif hasattr(names.get("model"), "fit"):
                method = "predict_proba" if classes else "predict"
                predictions = _from_estimator(names, ids, notes, method)
            else:
                raise NameError(lacking)
            if classes:
                by_label = _probabilities(predictions, tables, classes)
                columns = {f"{target}_{label}": own for label, own in by_label.items()}
            else:
                columns = {target: np.ravel(predictions)}
            pd.DataFrame({id_column: ids, **columns}).to_csv("submission.csv", index=False)
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == "candidate.py"]
        place = f" on line {own[-1].lineno}" if own else ""
        # The first line and what its colon introduces. The rest is mostly general advice.
        gist = str(error).strip().replace(":\n", ": ").partition("\n")[0]
        if isinstance(error, ImportError):
            gist = gist.removesuffix(f" ({error.path})")
        elif "fits failed" in gist:  # A grid search prints the cause below its advice.
            gist = " ".join(re.findall(r"(?m)^[\w.]+Error: .*", str(error))[-1:]) or gist
        elif gist.startswith("Invalid parameter") and " for estimator Pipeline(" in gist:
            gist = gist.partition(" for estimator")[0] + ". make_pipeline's names are lower case."
        notes["error"] = f"{type(error).__name__}{place}: {gist}"
        line = own[-1].line if own else error.text if isinstance(error, SyntaxError) else ""
        notes["line"] = (line or "").strip()
    Path("notes.json").write_text(json.dumps(notes))
