"""Tells code, data, tests, build products and keys apart, mostly by their names."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

COMPILED = {".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp", ".cu", ".cuh", ".f90", ".f", ".s"}
COMPILED |= {".rs", ".go", ".java", ".kt", ".scala", ".cs", ".swift", ".zig", ".hs", ".ml", ".pyx"}
_SCRIPTS = {".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".rb", ".pl"}
_SCRIPTS |= {".php", ".lua", ".r", ".jl", ".m", ".sql", ".ipynb", ".inc", ".cmake", ".mk"}
OUTPUT_FOLDERS = re.compile(r"(_?|cmake-)build([-_.].*)?|dist|target|obj|bin|out(puts?)?|logs?|tmp")
_CACHE = re.compile(
    r"(^|/)(__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|\.tox|\.nox|\.coverage|\.DS_Store)"
    r"(/|$)|\.py[co]$"
)
_SECRET = re.compile(
    r"\.env(rc|[._-](?!example|sample|template).*)?|.*\.(env|p12|pfx|jks|keystore|ppk|tfvars|tfstate)"
    r"|\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|condarc|pgpass|git-?credentials)"
    r"|\.(git|hg|svn|gitconfig|dev\.vars)|pip\.conf|id_(rsa|dsa|ecdsa|ed25519)|kaggle\.json"
    r"|\.(htpasswd|s3cfg|boto|my\.cnf|databrickscfg)|auth\.json|(.*\.)?kubeconfig|rclone\.conf",
    re.IGNORECASE,
)
_SOUNDS_SECRET = re.compile(
    r"(^|[_.-])(credentials?|secrets?|api_?keys?|key|token|passwords?)([_.-]|$)", re.IGNORECASE
)
_SETTINGS = {"", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".key"}
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_DATA = re.compile(
    r"(^|/)(data|datasets?|inputs?|corpus|golden|expected)/"
    r"|(^|[/_-])(data|inputs?|corpus|golden|expected|answers?|labels?|truth|cases)([_.-][^/]*)?$"
    r"|\.(csv|tsv|jsonl|parquet|arrow|np[yz]|pkl|h5|dat|db|sqlite3?|gz|zip|in|ans)$",
    re.IGNORECASE,
)
_TEST = re.compile(
    r"(^|/)((\w+[_-])?tests?|__tests__|specs?|test_?data|fixtures|bench(es|marks?)?|\.github)/"
    r"|(^|[/_.-])(tests?|bench(marks?)?|h[eo]ld[_-]?out)([_.-][^/]*)?$|\.spec\.\w+$|Tests?\.\w+$"
    r"|(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py|setup\.cfg|pyproject\.toml"
    r"|(jest|vitest)\.config\.\w+|\.git(ignore|attributes|modules))$"
)
_HELD_OUT = re.compile(r"(^|[/_.-])h[eo]ld[_-]?out", re.IGNORECASE)


def suffix_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def is_code(name: str) -> bool:
    return (suffix := suffix_of(name)) in COMPILED or suffix in _SCRIPTS


def is_data(name: str) -> bool:
    is_template = name.endswith(".in") and "." in name[:-3].rpartition("/")[2]  # config.h.in
    return bool(_DATA.search(name)) and not (is_code(name) or is_template)


def is_test(name: str) -> bool:
    """Benchmarks and the configuration of tests count too."""
    return bool(_TEST.search(name))


def is_documentation(name: str) -> bool:
    is_legal = re.search(r"(^|/)(LICEN[CS]E|COPYING|NOTICE|AUTHORS|README|CHANGE(S|LOG))", name)
    return suffix_of(name) in (".md", ".rst") or bool(is_legal and not is_code(name))


def sounds_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(name))


def is_cache(name: str) -> bool:
    return bool(_CACHE.search(name))


def is_secret(path: Path, is_ignored: bool = False) -> bool:
    """A folder or code with a name such as `secrets` counts only if git ignores it."""
    if _SECRET.fullmatch(path.name) or path.parts[-2:] == (".git", "config"):
        return not is_environment(path)  # Some are named `.env`.
    if is_ignored and ".local." in path.name:
        return True
    if _SOUNDS_SECRET.search(path.name):
        return is_ignored or (path.suffix in _SETTINGS and not path.is_dir()) or _has_key(path)
    return _has_key(path)


def _has_key(path: Path) -> bool:
    return path.suffix in (".pem", ".json", "") and bool(_PRIVATE_KEY.search(_head(path)))


def is_binary_product(path: Path) -> bool:
    return not is_code(path.name) and _head(path).startswith((b"\x7fELF", b"!<arch>", b"\xca\xfe"))


def is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def is_installed(path: Path) -> bool:
    return is_environment(path) or path.name == "node_modules"


def is_build(folder: Path) -> bool:
    is_marked = any((folder / mark).exists() for mark in ("CMakeCache.txt", "CACHEDIR.TAG"))
    return is_marked and not (folder / "CMakeLists.txt").exists()


def is_within(name: str, places: Collection[str]) -> bool:
    """Whether it is one of them, or lies in one."""
    while name and name not in places:
        name = name.rpartition("/")[0]
    return bool(name)


def matches(name: str, globs: Iterable[str]) -> bool:
    """As in git, `*` also matches `/`, and a folder stands for all that it holds."""
    forms = (form for glob in globs for form in (glob, glob.replace("**/", "")))
    return any(
        is_within(name, [form]) or fnmatchcase(name, form) or fnmatchcase(name, f"{form}/*")
        for form in forms
    )


def some_of(names: Collection[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    code_first = sorted(names, key=lambda name: (not is_code(name), name.count("/"), name))
    return ", ".join(code_first[:most]) + more


def _head(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                return file.read(2048)
    return b""
