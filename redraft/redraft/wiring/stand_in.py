"""Tells the rule-based stand-in from an endpoint. It is imported only where it is used."""

from redraft_core.base.errors import UsageError
from redraft_core.models.origin import Origin
from redraft_core.models.settings import RULE_BASED, Endpoint
from redraft_core.runner.sources import ENDPOINTS, GivenModel, ModelSource
from redraft_tasks.planning import TasksByTrack


def running_source(endpoint: Endpoint) -> ModelSource:
    """For a model that needs no server of ours."""
    if not endpoint.is_rule_based:
        return ENDPOINTS
    from redraft_synth.rollouts.teacher import LABEL, RuleBasedTeacher

    return GivenModel(RuleBasedTeacher(str(endpoint.model)), Origin(stand_in=LABEL))


def require_teachable(tracks: TasksByTrack, model: str) -> None:
    from redraft_synth.rollouts.teacher import can_teach

    if odd := [
        task.info.id for own in tracks.values() for task in own if not can_teach(task, model)
    ]:
        others = "ML tasks on tables, the built-in problems and " * (model == RULE_BASED)
        raise UsageError(
            f"The {model} teacher knows only {others}the built-in tool environments, "
            f"and not {odd[0]}. Give --model and --base-url."
        )
