"""The metrics of ML tasks and their spellings. Unlike `metrics`, this is cheap to import."""

import re
import unicodedata
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

Metric = Literal["balanced_accuracy", "accuracy", "f1", "auc", "log_loss", "r2", "rmse", "mae"]
Predicts = Literal["labels", "probabilities", "numbers"]
LOWEST_RANK = -1e12


class MetricKind(NamedTuple):
    title: str
    predicts: Predicts
    is_loss: bool = False
    spellings: tuple[str, ...] = ()


METRICS: dict[Metric, MetricKind] = {
    "balanced_accuracy": MetricKind("balanced accuracy", "labels", False, ("balancedacc",)),
    "accuracy": MetricKind("accuracy", "labels", False, ("acc",)),
    "f1": MetricKind("F1", "labels"),
    "auc": MetricKind("AUC", "probabilities", False, ("rocauc", "aucroc", "auroc", "rocaucovr")),
    "log_loss": MetricKind("log loss", "probabilities", True, ("crossentropy", "mlogloss")),
    "r2": MetricKind("R2", "numbers", False, ("rsquared",)),
    "rmse": MetricKind("RMSE", "numbers", True, ("rootmeansquarederror", "rootmeansquareerror")),
    "mae": MetricKind("MAE", "numbers", True, ("meanabsoluteerror",)),
}


def metric_named(name: object) -> Metric:
    """Takes `R²`, `ROC-AUC`, `f1_score` and the like."""
    plain = re.sub(r"[\W_]|score$", "", unicodedata.normalize("NFKC", str(name)).lower())
    for metric, kind in METRICS.items():
        if plain in (metric.replace("_", ""), *kind.spellings):
            return metric
    raise ValueError(f"there is no metric {name!r}. Choose one of {', '.join(METRICS)}.")


AnySpelling = Annotated[Metric, BeforeValidator(metric_named)]
