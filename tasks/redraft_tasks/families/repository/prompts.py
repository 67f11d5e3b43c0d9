"""The prompts of a folder's task."""

from pathlib import Path

from redraft_core.base.prompts import Prompts

PROMPTS = Prompts(Path(__file__).with_name("prompts.yaml"))
