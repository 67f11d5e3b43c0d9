"""What ORPO trains on, for its command and for recipes."""

from collections.abc import Sequence
from pathlib import Path

from redraft_core.base.errors import UsageError
from redraft_core.base.files import LIBRARY
from redraft_core.models.settings import Sampling
from redraft_core.store.checkpoint import read_info
from redraft_tasks.planning import refuse_equal_names
from redraft_tasks.settings import RunSettings
from redraft_tasks.track_defaults import over_track_defaults
from redraft_tasks.tracks import by_kind, family_of_track, find_track
from redraft_train.orpo.tasks import Tasks
from redraft_train.orpo_settings import OrpoSettings


def tasks_for(folders: Sequence[Path], library: Path | None, settings: OrpoSettings) -> Tasks:
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no folder {folder}. ORPO takes folders of training tasks.")
    names = (str(name) for folder in folders for name in by_kind(folder.resolve()))
    tracks = {name: episode_settings(name, settings) for name in names}
    refuse_equal_names(find_track(*each) for each in tracks.items())
    library = library / LIBRARY if library and library.is_dir() else library
    return Tasks(tracks, library, _like_its_base(settings))


def episode_settings(track: str, settings: OrpoSettings) -> RunSettings:
    given = RunSettings.parse(settings.rollouts.model_dump(exclude_unset=True))
    if not (family_of_track(track).reads("noise") and settings.noisy_share):
        kept: dict[str, object] = {"split": given.split, "mcp": given.mcp, "roles": {}}
        given = given.without_tool_settings().model_copy(update=kept)
    elif not (given.noise or given.user_noise):
        if "noise" in given.model_fields_set:
            raise UsageError("noisy_share needs rollouts.noise or user_noise. Or set it to 0.")
        given = given.model_copy(update={"noise": given.USUAL_NOISE})
    fixed = {"compact_at": 0, "seeds": settings.group_size, **settings.sampled_with}
    if "concurrency" not in given.model_fields_set:
        fixed["concurrency"] = settings.batch_size
    return over_track_defaults(track, given, "rollouts", False).model_copy(update=fixed)


def _like_its_base(settings: OrpoSettings) -> OrpoSettings:
    """A checkpoint of ours keeps the template arguments and sampling that it was trained for."""
    if not (info := read_info(Path(settings.base_model).expanduser())):
        return settings
    own = {"template_kwargs": info.template_kwargs, "sampling": Sampling.parse(info.sampling)}
    unset = own.keys() - settings.model_fields_set
    return settings.model_copy(update={key: own[key] for key in unset})
