"""What is exported: a training's saved step, or an adapter or a model that was exported before."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from redraft_core.base.errors import UsageError
from redraft_core.base.files import checksum, read_text
from redraft_core.store.checkpoint import (
    ADAPTER_CONFIG,
    INFO,
    CheckpointInfo,
    locate_model,
    read_info,
)
from redraft_core.store.model_config import read_object
from redraft_core.store.weights import fingerprint
from redraft_train.base_models import RANDOM_MODEL, same_base
from redraft_train.job import JOB, STEPS, Job, read_job, saved_steps

LOG, CARD = "training_log.json", "README.md"
_STATE = "trainer_state.json"
_LORA_VARIANTS = ("use_rslora", "use_dora", "rank_pattern", "alpha_pattern", "fan_in_fan_out")


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float


@dataclass(frozen=True)
class Source:
    folder: Path
    """Holds the trained tensors."""
    info: CheckpointInfo
    """The export's record, without the fields that depend on its weights."""
    log: str
    lora: Lora | None
    base: str
    """Where the base is looked for."""
    hub_name: str | None
    """The base's name on Hugging Face, if it came from there."""
    datasets: tuple[Path, ...] = ()
    """Where the training's dataset may be."""
    is_whole: bool = False
    """The folder is a finished export, which needs no base."""

    def find_layout(self) -> Path:
        """The model whose files, tensor names and shards an export takes over."""
        return self.folder if self.is_whole else self.find_base()

    def base_at_hand(self) -> Path | None:
        """For a comparison, which is worth no download."""
        if not self.is_whole:
            return self.find_base()
        with suppress(UsageError):
            is_built = self.base == RANDOM_MODEL
            found = self.base if is_built else str(locate_model(self.base, offline=True))
            return same_base(found, self.info.base_weights)
        return None

    def find_base(self) -> Path:
        try:
            return same_base(self.base, self.info.base_weights)
        except UsageError as error:
            raise UsageError(f"{error} Give the training's base with --base-model.") from None


def find_source(path: Path, step: int | None = None, base: str | None = None) -> Source:
    """`path` is a training's folder, one of its steps or an adapter. Nothing is contacted."""
    if (path / JOB).exists():
        return _saved_step(path, step, base)
    training = path.resolve().parent.parent
    own = [n for n, folder in saved_steps(training).items() if folder == path.resolve()]
    if own and (training / JOB).exists():
        source = _saved_step(training, own[0], base)
    elif (path / ADAPTER_CONFIG).exists() and (info := read_info(path)):
        source = _exported_adapter(path, info, base)
    elif not path.is_dir():
        raise UsageError(f"There is no folder {path}.")
    else:
        raise UsageError(
            f"{path} is not a training's folder (with {JOB}), a step in its {STEPS}/, or an "
            f"adapter that Redraft exported (with {ADAPTER_CONFIG} and {INFO})."
        )
    if step not in (None, held := source.info.training["steps"]):
        raise UsageError(f"{path} holds step {held}, not {step}. Leave out --step.")
    return source


def find_unquantized(path: Path, step: int | None = None, base: str | None = None) -> Source:
    """As `find_source`, but a finished export will do, and saves merging again."""
    info = None if (path / ADAPTER_CONFIG).exists() else read_info(path)
    if info and "quantization" in info.training:
        raise UsageError(f"{path} is quantised already. Give the checkpoint that it was made from.")
    if info and step in (None, info.training["steps"]):
        source = _exported_model(path, info, base)
    elif info and not (path / JOB).exists():
        raise UsageError(
            f"{path} holds step {info.training['steps']}, not {step}. Leave out --step."
        )
    else:
        source = find_source(path, step, base)
    for training in (path.resolve(), *path.resolve().parents[:2]):
        if job := read_job(training):
            # A recipe keeps its dataset beside its checkpoint, wherever both are moved.
            places = filter(None, [job.dataset, training.with_name("dataset")])
            return replace(source, datasets=tuple(map(Path, places)))
    return source


def require_present(step: Path) -> None:
    if not step.exists():
        raise UsageError(
            f"{step} was removed while it was read, as a running training does with old steps. "
            "Export the newest one, or train with a larger keep_checkpoints."
        )


def _saved_step(training: Path, step: int | None, base: str | None) -> Source:
    job, saved = read_job(training), saved_steps(training)
    if not saved and read_info(training):
        raise UsageError(f"{training} has no {STEPS}/ any more. It is the export of its last step.")
    if not job or not saved:
        raise UsageError(
            f"{training} has no saved step yet. Wait until the training saves one, as it does "
            "every `save_steps` steps."
        )
    step = max(saved) if step is None else step
    if step not in saved:
        kept = ", ".join(map(str, saved))
        raise UsageError(f"{training} has no step {step}. It has kept: {kept}.")
    folder, settings = saved[step], job.parsed
    state = read_object(folder / _STATE)
    lora = None
    if settings.lora_rank:  # A ZeRO step need not have an adapter's config.
        lora = _lora(folder, {"r": settings.lora_rank, "lora_alpha": settings.lora_alpha})
    require_present(folder)
    fixed = job.definition
    del fixed["base_model"]  # It may be a path. The fingerprint says which model it is.
    data_checksum = fixed.pop("data_checksum")
    defined_by = {"data_checksum": data_checksum, "dtype": job.dtype, "settings": fixed}
    info = CheckpointInfo(
        base_model=settings.base_model,
        base_weights=job.base_weights,
        weights="",
        stand_in=job.stand_in,
        trained_on=job.trained_on,
        template_kwargs=settings.template_kwargs,
        sampling=settings.sampling.model_dump(exclude_none=True),
        training={
            "method": job.method,
            "job": checksum([job.base_weights, defined_by]),
            **job.counts,
            "steps": step,
            "planned_steps": job.steps,
            **_losses(folder, state, step),
            **_safeguards(job),
            **defined_by,
        },
    )
    log = json.dumps(state["log_history"], indent=2) + "\n"
    is_download = f"models--{settings.base_model.replace('/', '--')}" in Path(job.base_folder).parts
    base = base or _base_location(job.base_folder, info)
    return Source(folder, info, log, lora, base, settings.base_model if is_download else None)


def _safeguards(job: Job) -> dict[str, Any]:
    """ORPO's, which its defining settings leave out."""
    ratio = job.settings.get("max_sampler_ratio")
    found = {"max_sampler_ratio": ratio, "decontamination": job.decontamination}
    return found if job.decontamination else {}


def _losses(folder: Path, state: dict[str, Any], step: int) -> dict[str, float]:
    try:
        history = state["log_history"]
        losses = {entry["step"]: float(entry["loss"]) for entry in history if "loss" in entry}
        found = {"first_loss": losses[min(losses)], "last_loss": losses[step]}
        if rewards := {entry["step"]: entry["reward"] for entry in history if "reward" in entry}:
            found |= {"first_reward": rewards[min(rewards)], "last_reward": rewards[step]}
        for entry in history:
            if "validation_loss" in entry and entry["step"] == step:
                found["validation_loss"] = float(entry["validation_loss"])
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f"{folder / _STATE} is missing or has no loss for step {step}. Export another step."
        ) from None
    if not all(map(math.isfinite, found.values())):
        raise UsageError(f"The loss of step {step} is not finite. Export an earlier step.")
    return found


def _require_unchanged(folder: Path, info: CheckpointInfo) -> None:
    if fingerprint(folder) != info.weights:
        raise UsageError(f"{folder} holds other weights than its {INFO} names. Export it again.")


def _exported_model(folder: Path, info: CheckpointInfo, base: str | None) -> Source:
    _require_unchanged(folder, info)
    job, card = read_job(folder), folder / CARD
    is_download = card.exists() and f"\nbase_model: {info.base_model}\n" in read_text(card)
    source = Source(
        folder,
        structs.replace(info, weights=""),
        read_text(folder / LOG),
        None,
        base or (_base_location(job.base_folder, info) if job else info.base_model),
        info.base_model if is_download else None,
        is_whole=True,
    )
    if base:
        source.find_base()
    return source


def _exported_adapter(folder: Path, info: CheckpointInfo, base: str | None) -> Source:
    _require_unchanged(folder, info)
    named = str(read_object(folder / ADAPTER_CONFIG).get("base_model_name_or_path"))
    return Source(
        folder,
        structs.replace(info, weights=""),
        read_text(folder / LOG),
        _lora(folder, {}),
        base or _base_location(named, info),
        named if named == info.base_model and not Path(named).is_absolute() else None,
    )


def _base_location(folder: str, info: CheckpointInfo) -> str:
    return folder if Path(folder).is_dir() else info.base_model


def _lora(folder: Path, defaults: dict[str, Any]) -> Lora:
    path = folder / ADAPTER_CONFIG
    config = defaults | read_object(path)
    if variants := [key for key in _LORA_VARIANTS if config.get(key)]:
        raise UsageError(f"{path} sets {', '.join(variants)}. Only plain LoRA can be exported.")
    rank, alpha = config.get("r"), config.get("lora_alpha")
    if not (isinstance(rank, int) and isinstance(alpha, int | float) and rank > 0):
        raise UsageError(f"{path} is damaged: it needs a whole r above 0, and a lora_alpha.")
    return Lora(rank, alpha)
