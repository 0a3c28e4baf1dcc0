"""The optimiser against its textbook definition."""

import numpy as np
import pytest

from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.formats import Format
from diffpc_compiler.formats.weights import quantize
from diffpc_compiler.learning.course import Course
from diffpc_compiler.learning.momentum import BLOCK, MomentumOptimizer
from diffpc_compiler.network.settings import Learn

SHAPES = {"weight": (3, BLOCK + 5), "bias": (3,)}


@pytest.mark.parametrize("clip", [None, 20.0])
@pytest.mark.parametrize("kind", ["adamw", "sgd"])
def test_steps(kind, clip):
    random, parameters = np.random.default_rng(0), Tensors(SHAPES)
    parameters.assign({name: random.normal(size=shape) for name, shape in SHAPES.items()})
    wanted = {name: values.astype(float) for name, values in parameters.items()}
    optimizer = MomentumOptimizer(
        Learn(kind, weight_decay=0.1, momentum=0.8, clip=clip), parameters
    )
    integers = Tensors(SHAPES, {"weight": np.int16, "bias": np.int64})
    formats = {"weight": Format(8, 6), "bias": Format(40, 30)}
    optimizer.round_into(integers, formats, Tensors({}))
    m, v = dict.fromkeys(SHAPES, 0), dict.fromkeys(SHAPES, 0)
    for step in range(1, 5):
        optimizer.gradients.assign({n: random.normal(size=s) / step**2 for n, s in SHAPES.items()})
        norm = np.sqrt(sum(np.square(g, dtype=float).sum() for g in optimizer.gradients.values()))
        for name, gradient in optimizer.gradients.items():
            g = gradient * min(1, (clip or np.inf) / norm)
            if kind == "sgd":
                direction = m[name] = 0.8 * m[name] + g
            else:
                m[name], v[name] = 0.8 * m[name] + 0.2 * g, 0.999 * v[name] + 0.001 * g**2
                direction = m[name] / (1 - 0.8**step) / np.sqrt(v[name] / (1 - 0.999**step))
            wanted[name] -= 0.01 * (direction + 0.1 * wanted[name])
        optimizer.step(0.01)
    for name, values in parameters.items():
        np.testing.assert_allclose(values, wanted[name], atol=2e-6)
        np.testing.assert_array_equal(integers[name], quantize(values, formats[name]))
    assert integers["weight"].max() == 127


def test_idle_moments_never_become_denormal():
    parameters = Tensors({"bias": (1,)})
    optimizer = MomentumOptimizer(Learn(momentum=0.5), parameters)
    optimizer.gradients["bias"][...] = 1
    for _ in range(140):
        optimizer.step(0.01)
        optimizer.gradients["bias"][...] = 0
    assert optimizer.first["bias"] == 0


def test_the_rate_warms_up_and_then_decays():
    learn = Learn(lr=1, decay="linear", warmup=0.09)
    rates = [Course(learn, 10, 10, done).rate() for done in (0, 4, 9, 50)]
    np.testing.assert_allclose(rates, [0.1, 0.5 * 0.96, 0.91, 0.5])
