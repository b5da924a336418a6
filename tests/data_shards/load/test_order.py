import pytest
from hypothesis import given
from hypothesis import strategies as st

from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.load.order import (
    LANES,
    EpochOrder,
    allot,
    interleave,
    share,
    step_positions,
    steps_per_epoch,
)


def whole_epoch(sizes, seed=0, epoch=0):
    order = EpochOrder(sizes, seed, epoch)
    return [order.locate(position) for position in range(order.size)]


@given(st.lists(st.integers(1, 60), min_size=1, max_size=9), st.integers(0, 99))
def test_every_sample_comes_once_an_epoch(sizes, seed):
    everything = [(shard, number) for shard, size in enumerate(sizes) for number in range(size)]
    assert sorted(whole_epoch(sizes, seed)) == everything


def test_lanes_longer_than_a_window_lose_nothing():
    assert len(set(whole_epoch([9000, 37, 11_111]))) == 20_148


def test_the_order_depends_on_seed_and_epoch_and_not_on_their_sum():
    orders = [
        whole_epoch([50, 70], seed, epoch) for seed, epoch in [(0, 1), (1, 0), (0, 0), (0, 1)]
    ]
    assert orders[0] == orders[3]
    assert len({tuple(order) for order in orders}) == 3
    assert derive_seed(1, 23) != derive_seed(12, 3)


def test_a_batch_draws_on_many_shards():
    order = EpochOrder([500] * 200, 0, 0)
    assert len({order.locate(position)[0] for position in range(32)}) >= LANES


@given(st.integers(1, 90), st.integers(1, 20), st.integers(1, 9))
def test_ranks_share_the_same_steps_however_many_they_are(samples, batch, ranks):
    steps, seen = steps_per_epoch(samples, batch), []
    for step in range(steps, 2 * steps):
        epoch, positions = step_positions(step, samples, batch)
        shares = [share(positions, rank, ranks) for rank in range(ranks)]
        assert epoch == 1
        assert max(map(len, shares)) - min(map(len, shares)) <= 1
        seen += [position for part in shares for position in part]
    assert seen == list(range(samples))


@pytest.mark.parametrize(
    ("total", "weights", "counts"),
    [(100, [3, 1], [75, 25]), (10, [1, 1, 1], [4, 3, 3]), (5, [1e9, 1, 1e-9], [3, 1, 1])],
)
def test_an_epoch_is_divided_by_the_weights_and_no_source_goes_without(total, weights, counts):
    assert allot(total, weights) == counts


@pytest.mark.parametrize("counts", [[75, 25], [1, 99], [13, 0, 40, 7]])
def test_sources_are_spread_evenly_over_an_epoch(counts):
    total = sum(counts)
    found = [interleave(position, counts) for position in range(total)]
    for source, count in enumerate(counts):
        assert [number for own, number in found if own == source] == list(range(count))
        for start in range(total - 10):
            taken = sum(own == source for own, _ in found[start : start + 10])
            assert abs(taken - 10 * count / total) < 2
