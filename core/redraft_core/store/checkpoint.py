"""The checkpoint folder: a Hugging Face model, and what it was trained for."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from redraft_core.base.errors import UsageError, require_extra
from redraft_core.base.files import FORMAT, cache_folder, checksum, read_json, write_whole
from redraft_core.models.origin import Origin
from redraft_core.settings.base import HUB_NAME

INFO = "redraft.json"
ADAPTER_CONFIG = "adapter_config.json"
QUANTIZATION_LOSS = "quantization_loss"
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model"]


class CheckpointInfo(Struct, frozen=True, kw_only=True):
    """Written last, so a folder that has it is complete."""

    format: int = FORMAT
    base_model: str
    base_weights: str
    """The base's fingerprint."""
    weights: str
    """The fingerprint of this folder's weights."""
    stand_in: str | None
    trained_on: tuple[str, ...]
    template_kwargs: dict[str, Any]
    sampling: dict[str, Any]
    training: dict[str, Any]

    @property
    def origin(self) -> Origin:
        """Measuring a quantised export again does not make it another model."""
        training = {key: v for key, v in self.training.items() if key != QUANTIZATION_LOSS}
        identity = checksum(structs.replace(self, training=training))
        return Origin(identity, self.stand_in, self.trained_on)


def read_info(folder: Path) -> CheckpointInfo | None:
    return read_json(folder / INFO, CheckpointInfo) if (folder / INFO).exists() else None


def require_train_extra() -> None:
    packages = "torch", "transformers", "trl", "peft", "fastapi", "uvicorn", "openai"
    require_extra("train", "Training and serving", *packages)


def locate_model(name: str, weights: bool = True, offline: bool = False) -> Path:
    """The folder `name`, or a download of that Hugging Face model."""
    path = Path(name).expanduser()
    if path.is_dir():
        if not any((path / config).exists() for config in ("config.json", ADAPTER_CONFIG)):
            raise UsageError(
                f"{name} is not a complete checkpoint: it has no config.json. Give a model's "
                "folder, such as one that a finished training wrote."
            )
        return path.resolve()
    if not HUB_NAME.fullmatch(name) or path.parent.is_dir():
        raise UsageError(f"There is no folder {name}. Give a checkpoint, or a model as OWNER/NAME.")
    if staged := staged_model(name):
        return staged
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    patterns = [*_SMALL_FILES, *(["*.safetensors"] if weights else [])]
    try:
        with nullcontext() if weights and sys.stderr.isatty() else disable_progress_bars():
            folder = Path(
                snapshot_download(
                    name, allow_patterns=patterns, ignore_patterns="*/*", local_files_only=offline
                )
            )
    except Exception as error:  # The hub's client raises those of its HTTP library as they are.
        if offline:
            raise UsageError(f"{name} has not been downloaded yet.") from None
        raise hub_refusal(name, error) from None
    if not (folder / "config.json").exists():
        raise UsageError(f"{name} is not a transformers model: it has no config.json.")
    return folder


def hub_refusal(name: str, error: Exception) -> UsageError:
    said = str(error).strip().partition("\n")[0]
    return UsageError(
        f"{name} is no folder here, and Hugging Face did not give it ({said}). Check the name, the "
        "network and, for a gated model, HF_TOKEN. For a node without a network, first run "
        "`redraft download --recipe` where there is one."
    )


def stage_model(name: str, again: bool = False) -> Path:
    """From then on the hub is not asked for it, since a firewall may let a request hang."""
    if again:
        _staging_note(name).unlink(missing_ok=True)
    folder = locate_model(name)
    if not Path(name).expanduser().is_dir():
        write_whole(_staging_note(name), str(folder).encode())
    return folder


def staged_model(name: str) -> Path | None:
    note = _staging_note(name)
    folder = Path(note.read_text()) if note.exists() else None
    return folder if folder and (folder / "config.json").exists() else None


def _staging_note(name: str) -> Path:
    return cache_folder() / "staged" / checksum(name)
