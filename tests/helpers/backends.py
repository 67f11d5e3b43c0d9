"""For a family's test of each sandbox. test_sandbox.py holds all to one contract in `make test`."""

import pytest

_OTHERS = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("docker-stand-in", "docker", "apptainer")
]
in_every_backend = pytest.mark.parametrize("backend", ["bubblewrap", *_OTHERS], indirect=True)
