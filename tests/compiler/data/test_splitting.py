import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from diffpc_compiler.data import Samples, split, split_indices, storage
from diffpc_compiler.errors import DataError


@given(st.lists(st.integers(4, 40), min_size=1, max_size=6), st.floats(0.05, 0.5), st.booleans())
def test_every_class_gives_its_share(sizes, fraction, one_hot):
    y = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    samples = Samples(np.arange(len(y)), np.eye(len(sizes))[y] if one_hot else y)
    rest, held = split(samples, fraction, seed=1)
    assert sorted([*rest.x, *held.x]) == list(range(len(y)))
    assert_array_equal(held.y, samples.y[held.x])
    assert len(held) == max(1, round(fraction * len(y)))
    shares = np.bincount(y[held.x], minlength=len(sizes))
    assert np.abs(shares - fraction * np.array(sizes)).max() <= 1


def test_the_seed_decides():
    samples = Samples(np.arange(100), np.linspace(0, 1, 100))
    first, again, other = (split_indices(samples, 0.2, seed)[1].tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_a_class_of_one_stays_for_training():
    samples = Samples(np.arange(5), np.array([0, 0, 0, 0, 1]))
    assert all(4 in split_indices(samples, 0.6, seed)[0] for seed in range(10))


def test_a_large_copy_goes_to_disk(monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_IN_MEMORY", 100)
    monkeypatch.setattr(storage, "CHUNK", 100)
    samples = Samples(np.arange(300).reshape(100, 3))
    rest, _ = split(samples, 0.2, seed=0)
    assert isinstance(rest.x, np.memmap)
    assert_array_equal(rest.x, samples.x[split_indices(samples, 0.2, seed=0)[0]])


@pytest.mark.parametrize(("count", "fraction"), [(1, 0.5), (9, 0), (9, 1), (9, float("nan"))])
def test_impossible_splits(count, fraction):
    with pytest.raises(DataError):
        split(Samples(np.arange(count)), fraction, seed=0)


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_data_drawn_with_the_splits_own_seed_is_split_at_random(seed):
    x = np.random.default_rng(seed).uniform(0, 1, 2000)
    _, held = split(Samples(x, np.sin(x)), 0.2, seed)
    assert np.histogram(held.x, bins=5, range=(0, 1))[0].min() > 50  # 80 are expected


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_rare_whole_number_targets_are_held_out_as_often_as_common_ones(dtype):
    y = np.random.default_rng(0).normal(150, 70, 442).round().astype(dtype)
    is_rare = (y[:, None] == y).sum(axis=1) == 1
    shares = [is_rare[split_indices(Samples(y, y), 0.2, seed)[1]].mean() for seed in range(50)]
    assert np.mean(shares) == pytest.approx(is_rare.mean(), abs=0.02)


def test_sparse_class_numbers_give_their_shares():
    y = np.repeat([10, 20, 70, 99], [50, 25, 25, 1])
    for seed in range(5):
        held = split(Samples(y, y), 0.2, seed)[1].y
        assert np.unique(held, return_counts=True)[1].tolist() == [10, 5, 5]
