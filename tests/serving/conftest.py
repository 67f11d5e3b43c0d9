import os

import pytest

from tiny_models import multimodal_base


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """With DeltaNet heads of the one size that vLLM's CPU kernels take."""
    folder = tmp_path_factory.mktemp("base")
    return multimodal_base(folder, linear_key_head_dim=128, linear_value_head_dim=128)


@pytest.fixture(autouse=True)
def _no_child_for_the_check_of_weights(request, monkeypatch):
    """A child would import torch anew. The test of that check keeps it."""
    if "lacks_a_tensor" not in request.node.name:
        monkeypatch.setattr("redraft.wiring.served.in_child", lambda _, work: work())


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Call it to have a stand-in for nvidia-smi list that many GPUs."""

    def install(count, gib=80):
        lines = "".join(f"{n}, GPU-{n}abc, {gib * 1024}\n" for n in range(count))
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{lines}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    install(0)
    return install
