"""The examples, and the code in the README and the API's page."""

import re
from pathlib import Path

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import Dataset, Samples
from diffpc_compiler.data.by_layer import main_layer, with_ends_of
from diffpc_compiler.frontend import read_network
from diffpc_compiler.frontend.trainability import check_trainable

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted((ROOT / "examples").glob("*.dpc"))
HUGE = ROOT / "examples/coil20_full.dpc"


def check_it_learns(model, samples=8, steps=12):
    """Fit sparse random images, each of its own class, and see the loss on them fall by a tenth."""
    network = model.network
    random, shape = np.random.default_rng(0), (samples, *main_layer(network).shape)
    x = random.integers(0, 256, shape, np.uint8) * (random.random(shape) < 0.25)
    data = with_ends_of(network, Dataset(Samples(x, np.arange(samples)), None)).train
    x, y, ids = data.x, data.y, np.arange(samples) // 2 if network.delays else None
    model.prepare(x, y)  # else standardising alone would change the loss
    before = model.evaluate(x, y, sequence=ids).loss
    model.fit(x, y, sequence=ids, epochs=steps * len(network.outputs))
    assert model.evaluate(x, y, sequence=ids).loss < 0.9 * before


@pytest.mark.parametrize("path", [path for path in EXAMPLES if path != HUGE], ids=lambda p: p.name)
def test_it_learns_at_its_own_settings(path):
    # The reference target compiles no kernels for a network, and agrees with Numba's bit for bit.
    check_it_learns(dpc.compile(path, "reference"))


def test_the_huge_example_learns_with_fewer_filters():
    """Its 95 million weights take gigabytes, so it trains with 4 of its 124 filters."""
    check_trainable(read_network(HUGE))
    check_it_learns(dpc.compile(HUGE, "reference", set={"edges.filters": 4}), samples=2)


def test_one_cifar_example_fits_loihi_2_and_finer_thresholds_do_not():
    dpc.compile(ROOT / "examples/cifar_efficient.dpc", "loihi2")
    finer = {"source": ROOT / "examples/cifar_long.dpc", "set": {"schedule.m": 0}}
    assert dpc.compile(**finer).formats.layers["conv1"].state.bits > 24
    with pytest.raises(dpc.CompileError, match=r"cifar_long\.dpc:\d+.*schedule\.n"):
        dpc.compile(**finer, target="loihi2")


def test_the_readme_s_network_is_valid():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    model = dpc.compile(re.search(r"```\n(input.*?)```", readme, re.DOTALL)[1], "reference")
    assert model.network.output.size == 10
