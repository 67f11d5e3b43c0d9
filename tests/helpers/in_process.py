"""The command line in the test's own process, which pays for its imports only once."""

import gc
import io
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from redraft.cli import main
from redraft.dotenv_file import load_dotenv


def redraft(*arguments, status=0, env=None):
    """As `support.redraft`. The environment and the signals' handlers are put back."""
    out, err = io.StringIO(), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    load_dotenv.cache_clear()
    try:
        with (
            mock.patch.dict(os.environ, env or {}),
            mock.patch.object(sys, "argv", ["redraft", *map(str, arguments)]),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as ended,
        ):
            main()
    finally:
        load_dotenv.cache_clear()
        gc.unfreeze()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert (ended.value.code or 0) == status, err.getvalue()
    assert "Traceback" not in err.getvalue()
    return out.getvalue(), err.getvalue()
