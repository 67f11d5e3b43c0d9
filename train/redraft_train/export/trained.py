"""Opens trained tensors without reading them. Mapped files outlive the removal of their step."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file

from redraft_core.base.errors import UsageError, require_extra
from redraft_core.store.weights import stored_tensors
from redraft_train.export.source import Source, require_present


def open_trained(source: Source) -> dict[str, Any]:
    """Each has a `shape`, and `read_tensor` gives its values."""
    shards = source.folder / f"global_step{source.info.training['steps']}"
    try:
        return _open_zero(shards) if shards.is_dir() else _open_safetensors(source.folder)
    except UsageError:
        require_present(source.folder)
        raise


def read_tensor(tensor: Any) -> Any:
    # On one of ZeRO-3's lazy tensors, `contiguous` gathers the ranks' parts.
    return tensor.contiguous().detach()


def _open_safetensors(folder: Path) -> dict[str, Any]:
    files = {tensor.file for tensor in stored_tensors(folder).values()}
    try:
        return {name: tensor for file in files for name, tensor in load_file(file).items()}
    except (OSError, RuntimeError, SafetensorError) as error:
        raise UsageError(f"Cannot read the weights in {folder}: {error}") from None


def _open_zero(shards: Path) -> dict[str, Any]:
    require_extra("train", "ZeRO's shards", "deepspeed")
    with redirect_stdout(sys.stderr):
        from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

        try:
            tensors = get_fp32_state_dict_from_zero_checkpoint(
                str(shards.parent), shards.name, exclude_frozen_parameters=True, lazy_mode=True
            )
        except (OSError, RuntimeError, ValueError, KeyError, EOFError, UnpicklingError) as error:
            raise UsageError(
                f"Cannot read the ZeRO shards in {shards}: {str(error).rstrip('.')}. "
                "It needs the whole files of every rank, from all nodes."
            ) from None
    return dict(tensors)
