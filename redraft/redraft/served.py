"""Finds what a checkpoint's name stands for: its weights, its base and how it was trained."""

from pathlib import Path

from redraft_core.checkpoint import read_info
from redraft_core.protocols import Origin
from redraft_core.settings import Sampling
from redraft_core.weights import fingerprint
from redraft_serving.model import ServedModel
from redraft_train.base_models import base_label, find_base


def served_model(checkpoint: str, name: str | None = None) -> ServedModel:
    """`checkpoint` is a model's folder, an adapter's, a hub name or the random model."""
    folder = find_base(checkpoint)
    info = read_info(folder)
    origin = info.origin if info else Origin(fingerprint(folder), base_label(checkpoint))
    sampling = Sampling.parse(info.sampling if info else {}, folder)
    name = name or Path(checkpoint).expanduser().resolve().name
    return ServedModel(folder, name, origin, info.template_kwargs if info else {}, sampling)
