"""A case's stored searches and pages."""

import os
from pathlib import Path

import pytest

from redraft_core.base.errors import Failure
from redraft_tasks.families.research.browsing.store import Store

PATH = Path("web.log")


async def test_the_latest_entry_counts_and_a_note_counts_once():
    store, page = Store(PATH), b"Long.\n" * 100_000
    await store.put("visits", "a\n", b"Gone.")
    await store.put("visits", "a\n", page)
    for each in (store, store, Store(PATH)):
        each.note("leaks", "a")
        assert [await each.get("visits", name) for name in ("a\n", "a")] == [page, None]
        assert each.counters() == {"leaks": 1, "visits": 1}
    assert PATH.stat().st_size < len(page) / 10


async def test_an_entry_that_is_torn_anywhere_costs_itself_alone():
    await Store(PATH).put("searches", "first", b"one")
    start = PATH.stat().st_size
    await Store(PATH).put("searches", "torn", b"two\n")
    whole = PATH.read_bytes()
    for size in range(start, len(whole)):
        PATH.write_bytes(whole)
        os.truncate(PATH, size)
        await Store(PATH).put("searches", "last", b"three")
        found = [await Store(PATH).get("searches", name) for name in ("first", "torn", "last")]
        assert found == [b"one", None, b"three"]


@pytest.mark.parametrize("content", [b"rubbish\n", b'["visits","a",3]\nabc'])
async def test_damage_is_named(content):
    PATH.write_bytes(content)
    with pytest.raises(Failure, match=r"web\.log is damaged"):
        await Store(PATH).get("visits", "a")
