"""The code of a constant guess and of a standard model, each suited to the metric."""

from pathlib import Path
from typing import NamedTuple

from redraft_core.base.prompts import Prompts
from redraft_tasks.families.ml.folder import Spec

_CODE = Prompts(Path(__file__).with_name("baselines.yaml"))
MOST_FOREST_CELLS = 100_000
"""On a larger table, a forest would come near the time limit."""


class Model(NamedTuple):
    title: str
    code: str


def constant_guess(spec: Spec) -> Model:
    model = "DummyClassifier()"
    if spec.is_numeric:
        model = f'DummyRegressor(strategy="{"median" if spec.metric == "mae" else "mean"}")'
    elif spec.positive:  # y_train's labels may be numbers or booleans.
        label = f"y_train[y_train.astype(str) == {spec.positive!r}].to_numpy()[:1]"
        model = f'DummyClassifier(strategy="constant", constant={label})'
    return Model("a constant guess", _CODE("constant", model=model, method=_method(spec)))


def standard_model(spec: Spec, cells: int) -> Model:
    is_small = cells <= MOST_FOREST_CELLS
    kind = "RandomForest" if is_small else "HistGradientBoosting"
    kind += "Regressor" if spec.is_numeric else "Classifier"
    options = ["random_state=0"]
    if spec.metric in ("balanced_accuracy", "f1"):
        # A forest's "balanced" fails on labels such as "007", and does little in leaves of one row.
        forest = 'class_weight="balanced_subsample", min_samples_leaf=2'
        options.append(forest if is_small else 'class_weight="balanced"')
    model, smooths = f"{kind}({', '.join(options)})", spec.metric == "log_loss"
    code = _CODE("standard", model=model, method=_method(spec), smooths=smooths)
    return Model("a random forest" if is_small else "gradient boosting", code)


def _method(spec: Spec) -> str:
    return "predict_proba" if spec.wants_probabilities else "predict"
