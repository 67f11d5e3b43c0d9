"""Runs this node's part of a training, beside the server of ORPO's simulated user."""

import os
from contextlib import ExitStack
from pathlib import Path

from redraft.wiring.own_server import serving_for
from redraft.wiring.sources import HIDDEN_LOGS, checkpoint_facts, endpoint_of
from redraft_core.base.errors import UsageError
from redraft_core.base.files import refuse_changes
from redraft_core.chat.roles import USER
from redraft_core.models.identity import changes
from redraft_core.models.settings import Role
from redraft_core.store.checkpoint import CheckpointInfo, read_info
from redraft_core.store.run import MANIFEST, read_manifest
from redraft_serving.gpus import usable_gpus
from redraft_serving.source import check_for_a_run
from redraft_train.job import EPISODES, read_job, saved_steps
from redraft_train.orpo.tasks import Tasks
from redraft_train.orpo_settings import USER_ENDPOINT, OrpoSettings
from redraft_train.ranks.launch import Ranks, is_under_launcher
from redraft_train.training import TrainingData, check_settings, follow, train


def train_or_follow(data: TrainingData, folder: Path, ranks: Ranks) -> CheckpointInfo | None:
    """Only the lead gets the checkpoint."""
    is_begun = saved_steps(folder) or read_info(folder)  # Until then, any setting may change.
    if isinstance(data, Tasks) and is_begun and (begun := read_job(folder)):
        data = data.resuming(begun)
    settings = data.settings
    user = settings.rollouts.roles.get(USER) if isinstance(settings, OrpoSettings) else None
    with ExitStack() as stack:
        if user and user.checkpoint and not read_info(folder):
            check_settings(settings)
            _check_room(user, ranks.resolved(settings))
            _refuse_other_weights(user, folder)
            from anyio.from_thread import start_blocking_portal

            # In another thread, since the training needs this one for its signals.
            portal = stack.enter_context(start_blocking_portal())
            served = portal.wrap_async_context_manager(endpoint_of(user, folder / HIDDEN_LOGS))
            os.environ[USER_ENDPOINT] = stack.enter_context(served).model_dump_json()
        if ranks.is_lead:
            return train(data, folder, ranks)
        follow(data, folder, ranks)
        return None


def _check_room(user: Role, ranks: Ranks) -> None:
    if is_under_launcher():
        raise UsageError(
            "Under your own launcher, each rank would start a server for the user's checkpoint. "
            "Start one with `redraft serve`, and give the role its model and base_url."
        )
    checkpoint = str(user.checkpoint)
    taken = usable_gpus(())[: ranks.gpus]
    if any(
        gpu in taken for gpu in check_for_a_run(checkpoint, serving_for(user, None)).gpus_in_use
    ):
        raise UsageError(
            "The user's checkpoint needs a GPU that the training does not take. Lower --gpus, and "
            "name the others in rollouts.roles.user.serve.server_gpu_ids."
        )


def _refuse_other_weights(user: Role, folder: Path) -> None:
    """Each step is a run of its own, so the runner would not notice a change between two."""
    served = (
        read_manifest(file.parent).served for file in folder.glob(f"{EPISODES}/*/*/{MANIFEST}")
    )
    if before := next((each for each in served if USER in each), None):
        refuse_changes(folder, changes(before, {USER: checkpoint_facts(user)}))
