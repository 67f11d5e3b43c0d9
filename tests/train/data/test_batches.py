import math
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from redraft_train.data.batches import micro_batches, training_steps
from redraft_train.settings import SftSettings


@given(st.lists(st.integers(2, 100), min_size=1, max_size=60), st.integers(1, 8), st.booleans())
def test_each_epoch_holds_each_sequence_once(lengths, batch_size, packing):
    settings = SftSettings(
        base_model="any", epochs=2, batch_size=batch_size, packing=packing, max_length=100
    )
    steps = training_steps(lengths, settings)
    for epoch in steps[: len(steps) // 2], steps[len(steps) // 2 :]:
        rows = [row for step in epoch for micro in micro_batches(step, settings) for row in micro]
        assert Counter(n for row in rows for n in row) == Counter(range(len(lengths)))
        assert all(sum(lengths[n] for n in row) <= 100 for row in rows)
        assert len(epoch) == math.ceil(len(rows) / batch_size)


def test_batches_need_little_padding_begin_with_the_longest_and_follow_the_seed():
    lengths = np.random.default_rng(0).lognormal(8, 0.8, 5000).astype(int).tolist()
    settings = SftSettings(base_model="any", batch_size=8, micro_batch_size=8)
    steps = training_steps(lengths, settings)
    widths = [max(lengths[n] for (n,) in step) for step in steps]
    assert sum(lengths) / (8 * sum(widths)) > 0.95
    assert widths[0] == max(lengths)
    assert widths != sorted(widths, reverse=True)
    assert steps == training_steps(lengths, settings.model_copy(update={"micro_batch_size": 1}))
    assert steps != training_steps(lengths, settings.model_copy(update={"seed": 1}))
