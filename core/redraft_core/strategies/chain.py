"""The usual strategy."""

from redraft_core.loop.loop import Loop


class Chain:
    """Each round continues the conversation, with the feedback of the round before."""

    starts_afresh = False

    async def next(self, loop: Loop) -> None:
        return None
