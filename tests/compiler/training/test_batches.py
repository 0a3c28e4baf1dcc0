"""Gathering, augmenting, preparing and dropout."""

import numpy as np
import pytest

from diffpc_compiler.frontend import parse_network
from diffpc_compiler.learning.measuring import measured
from diffpc_compiler.native import KernelSampler
from diffpc_compiler.runtime import Batch, sample_keys
from diffpc_compiler.runtime.preparation import Preparation

RANDOM = np.random.default_rng(0)


def network(shape, settings=""):
    return parse_network(
        f"input x: {shape}\nlayer h = dropout(dense(x, 1001), 0.3)\noutput y = dense(h, 1)\n"
        + settings
    )


def fed(net, x, rows, preparation=None, epoch=None):
    keys = None if epoch is None else sample_keys(0, epoch, rows)
    sampler = KernelSampler(net, preparation or Preparation.identity(net), net.settings.augment)
    return sampler.floats(Batch(x, None, rows, keys))


def test_every_shift_and_mirror_image_occurs_and_nothing_else():
    net, image = (
        network("[2, 5, 19]", "augment shift(2), flip"),
        RANDOM.random((2, 5, 19), np.float32),
    )
    wanted = {
        np.pad(each, [(0, 0), (2, 2), (2, 2)])[:, top : top + 5, left : left + 19].tobytes()
        for each in (image, image[..., ::-1])
        for top in range(5)
        for left in range(5)
    }
    x = np.tile(image.ravel(), (600, 1))
    assert {row.tobytes() for row in fed(net, x, np.arange(600), epoch=0)} == wanted
    np.testing.assert_array_equal(fed(net, x, np.arange(3)), x[:3])


def test_turns_are_about_the_centre_and_within_the_limit():
    image = RANDOM.random((2, 6, 6), np.float32)
    x, rows = np.tile(image.ravel(), (2000, 1)), np.arange(2000)
    seen = {
        row.tobytes() for row in fed(network("[2, 6, 6]", "augment rotate(100)"), x, rows, epoch=0)
    }
    quarters = [np.rot90(image, k, (1, 2)).tobytes() in seen for k in range(4)]
    assert quarters == [True, True, False, True]


def test_a_sample_s_chances_depend_on_it_and_the_epoch_alone():
    net, x = (
        network("[6, 6]", "augment shift(2)"),
        RANDOM.integers(256, size=(50, 36), dtype=np.uint8),
    )
    together = fed(net, x, np.arange(50), epoch=3)
    np.testing.assert_array_equal(fed(net, x, np.array([41, 7]), epoch=3), together[[41, 7]])
    assert (fed(net, x, np.arange(50), epoch=4) != together).any()


@pytest.mark.parametrize(
    ("shape", "groups"), [("[3, 4, 5]", 3), ("[6, 10]", 1), ("[60]", 1), ("[60] in [0, 99]", 60)]
)
def test_standardising_pools_images_by_channel_and_keeps_a_table_s_features_apart(shape, groups):
    net, rows = network(shape, "prepare standardize"), np.arange(0, 300, 2)
    x = (RANDOM.random((300, 60)) * np.linspace(0.1, 1, 60)).astype(np.float32)
    preparation = measured(net, Preparation.identity(net), Batch(x, None, rows))
    prepared = fed(net, x, rows, preparation)
    np.testing.assert_array_equal(prepared, preparation.input.apply(x[rows]))
    assert len(set(preparation.input.scale)) == groups
    by_group = prepared.reshape(len(rows), groups, -1)
    np.testing.assert_allclose(by_group.mean(axis=(0, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(by_group.std(axis=(0, 2)), 1, atol=1e-5)


def test_dropout_drops_its_share_of_each_neuron_and_each_sample():
    net, rows = network("[2]"), np.arange(1000)
    gains = np.empty((1000, 1001), np.int32)
    batch = Batch(np.zeros((1000, 2)), None, rows, sample_keys(0, 0, rows))
    KernelSampler(net, Preparation.identity(net), None).gains(batch, net.layer("h"), gains)
    assert set(np.unique(gains)) == {0, round(4096 / 0.7)}
    for axis in (0, 1):
        np.testing.assert_allclose((gains == 0).mean(axis=axis), 0.3, atol=0.07)
