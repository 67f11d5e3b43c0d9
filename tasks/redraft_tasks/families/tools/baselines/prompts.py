"""What the agent is told under the baselines."""

from pathlib import Path

from redraft_core.base.prompts import Prompts

PROMPTS = Prompts(Path(__file__).with_suffix(".yaml"))
