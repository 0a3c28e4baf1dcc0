import numpy as np
import pytest
from numpy.testing import assert_array_equal

from diffpc_compiler.data import as_inputs, as_targets
from diffpc_compiler.errors import DataError
from diffpc_compiler.network import Layer, Network


def network(*shape, outputs=3, within=None):
    layers = Layer("x", "input", shape, range=within), Layer("y", "output", (outputs,))
    return Network(layers, ())


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("declared", "given"),
    [
        ((2, 3), (2, 3)),
        ((2, 3), (6,)),
        ((6,), (2, 3)),
        ((1, 2, 3), (2, 3)),
        ((1, 2, 3), (2, 3, 1)),
        ((3, 3, 3), (3, 3, 3)),
    ],
)
def test_inputs_that_are_in_order_are_not_copied(declared, given, dtype):
    x = np.random.default_rng(0).integers(0, 2, (4, *given)).astype(dtype)
    result = as_inputs(x, network(*declared))
    assert_array_equal(result, x.reshape(4, -1), strict=True)
    assert np.shares_memory(result, x)


def test_channels_last_images_are_turned():
    x = np.arange(48, dtype=np.uint8).reshape(2, 3, 2, 4)
    result = as_inputs(np.ascontiguousarray(x.transpose(0, 2, 3, 1)), network(3, 2, 4))
    assert_array_equal(result, x.reshape(2, 24), strict=True)
    assert result.flags.c_contiguous


class TensorWithGradient:
    """The parts of torch.Tensor that matter: it gives up its values only once detached."""

    def __array__(self, *args, **options):
        raise RuntimeError("Can't call numpy() on Tensor that requires grad")

    def detach(self):
        return self

    cpu = detach

    def is_floating_point(self):
        return True

    def element_size(self):
        return 2

    def float(self):
        return np.array([[0, 1]], np.float32)


@pytest.mark.parametrize(
    "x", [[[0, 1]], [[False, True]], np.array([[0, 1]], ">f8"), TensorWithGradient()]
)
def test_anything_array_like_becomes_float32(x):
    assert_array_equal(as_inputs(x, network(2)), np.float32([[0, 1]]), strict=True)


def test_values_on_the_bounds_are_inside():
    assert as_inputs([[0.1, 0.3]], network(2, within=(0.1, 0.3))).shape == (1, 2)
    assert as_inputs(np.uint8([[0, 51]]), network(2, within=(0, 0.2))).dtype == np.uint8


@pytest.mark.parametrize(
    ("x", "net", "message"),
    [
        (np.zeros((2, 3)), network(2, 3), "without its batch axis"),
        (np.zeros(6), network(6), "without its batch axis"),
        (np.zeros((4, 3, 2)), network(2, 3), r"\[4, 3, 2\], but input 'x' takes \[N, 2, 3\]"),
        (np.zeros((0, 2)), network(2), "no samples"),
        ([[0, 1], [0]], network(2), "one array"),
        ([["0", "1"]], network(2), "real numbers"),
        (np.ma.masked_equal([[0, 1]], 1), network(2), "masked"),
        ([[0, 0], [0, np.nan]], network(2), "sample 1 holds nan at position 1"),
        ([[0, 1e300]], network(2), "sample 0 holds inf"),
        ([[0, 0], [255, 3]], network(2), r"sample 1 holds 255.0.*divide by 255.*in \[0, 255\]"),
        ([[-2.5, 1]], network(2), r"rescale.*in \[-3, 1\]"),
        (np.uint8([[0, 255]]), network(2, within=(0, 0.5)), "holds 1.0.*read as x / 255"),
    ],
)
def test_bad_inputs(x, net, message):
    with pytest.raises(DataError, match=message):
        as_inputs(x, net)


@pytest.mark.parametrize(
    ("y", "outputs", "expected"),
    [
        (np.uint8([2, 0]), 3, np.int64([2, 0])),
        ([[2], [0]], 3, np.int64([2, 0])),
        ([2.0, 0.0], 3, np.int64([2, 0])),
        ([[0, 1], [1, 0]], 2, np.float32([[0, 1], [1, 0]])),
        ([2, 0], 1, np.float32([[2], [0]])),
    ],
)
def test_targets(y, outputs, expected):
    assert_array_equal(as_targets(y, network(1, outputs=outputs), 2), expected, strict=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "no labels"),
        ([0], "2 samples but"),
        ([0, 3], "sample 1 has label 3.*0 to 2"),
        ([-1, 0], "sample 0 has label -1"),
        ([0, 0.5], "label 0.5"),
        ([0, np.nan], "label nan"),
        (np.zeros((2, 2)), r"targets \[2, 3\]"),
        ([[0, 0, 0], [0, np.inf, 0]], "sample 1 holds inf"),
    ],
)
def test_bad_targets(y, message):
    with pytest.raises(DataError, match=message):
        as_targets(y, network(1), 2)
