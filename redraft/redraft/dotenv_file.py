"""`.env`, which commands read. A program that imports Redraft keeps its environment as it is."""

import io
import os
from functools import cache
from pathlib import Path


@cache
def load_dotenv() -> set[str]:
    """Add the working folder's to the environment, which wins. Returns the names added."""
    before = set(os.environ)
    if (path := Path(".env")).is_file():
        import dotenv

        from redraft_core.base.files import read_text

        dotenv.load_dotenv(stream=io.StringIO(read_text(path, max_mib=1)), interpolate=False)
    return os.environ.keys() - before
