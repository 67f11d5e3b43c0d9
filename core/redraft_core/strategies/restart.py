"""The control that shows what independent tries would score."""

from redraft_core.loop.loop import Loop
from redraft_core.store.events import Opened


class Restart:
    """Each round begins with a fresh context and workspace."""

    starts_afresh = True

    async def next(self, loop: Loop) -> Opened:
        await loop.episode.reset()
        return await loop.fresh_context()
