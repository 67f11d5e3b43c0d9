"""Skills: pieces of know-how that an agent sees by name, and reads when it wants to."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import read_text
from redraft_core.settings.yaml_files import parse_yaml

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)
LONGEST_DESCRIPTION = 1024


@dataclass(frozen=True)
class Skill:
    description: str
    text: str


def read_skills(folder: Path | None) -> dict[str, Skill]:
    """Every SKILL.md under `folder`, by name."""
    if folder is None:
        return {}
    paths = sorted(_skill_files(folder))
    if not paths:
        raise UsageError(f"--skills takes a library, or SKILL.md files, and {folder} has none.")
    skills: dict[str, Skill] = {}
    for path in paths:
        name, skill = _read_skill(path)
        if name in skills:
            raise UsageError(f"{path}: another skill is also named '{name}'. Rename one.")
        skills[name] = skill
    return skills


def _skill_files(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (place := Path(parent).resolve()) in seen:  # Links may lead in a circle.
            folders.clear()
            continue
        seen.add(place)
        yield from (Path(parent, name) for name in names if name.lower() == "skill.md")


def _read_skill(path: Path) -> tuple[str, Skill]:
    text = read_text(path, max_mib=1)
    fields: object = {}
    if match := _FRONT_MATTER.fullmatch(text):
        fields, text = parse_yaml(f"\n{match[1]}", path) or {}, match[2]
    elif text.lstrip().startswith("---"):
        raise UsageError(f"{path}: the front matter has no closing --- line.")
    if not isinstance(fields, dict):
        raise UsageError(f"{path}: the front matter must hold `key: value` lines.")
    if not (text := text.strip()):
        raise UsageError(f"{path} holds no text.")
    description = fields.get("description") or text.partition("\n")[0].strip("# ")
    name = str(fields.get("name") or path.resolve().parent.name).strip()
    return name, Skill(" ".join(str(description).split())[:LONGEST_DESCRIPTION], text)
