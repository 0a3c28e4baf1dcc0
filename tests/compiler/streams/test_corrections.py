"""After each update, a stream's x_F is still b + W·x_A to the last bit."""

import numpy as np
import pytest

import diffpc_compiler as dpc


@pytest.mark.parametrize(
    "body",
    [
        "input x: [2, 30, 21]\nlayer h = conv(x, 3, kernel=[3, 2], padding=1)",
        "input x: [4, 9]\nlayer h = conv(x, 6, kernel=3, stride=2, groups=2)",
        "input x: [1, 6, 6]\nlayer a = conv(x, 2, kernel=1)\n"
        "layer h = conv(maxpool(concat(x, a), 2), 2, kernel=2)",
        "input x: 7\nlayer a = dense(x, 7)\nlayer h = dense(concat(x + a, a), 5)",
        "input x: 1100\nlayer h = dense(x, 5)",
    ],
    ids=["padded", "grouped", "pooled", "shared", "wide"],
)
def test_predictions_follow_the_weights(body):
    model = dpc.compile(
        f"{body}\noutput y = dense(h, 3)\nschedule cyclic(n=7, cycles=6, gamma=0.5)\n"
        "infer predictions=fixed\nlearn sgd(lr=0.01)"
    )
    network, stream = model.network, model.stream()
    engine, before = stream._engine, model.weights
    frames = np.random.default_rng(0).random((4, *network.input.shape), np.float32)
    for frame in frames:
        stream.step(frame, 1)
    assert not engine._is_fresh
    assert (engine.weights()["h.weight"] != before["h.weight"]).any()

    def predictions():
        stream.step(frames[0])
        return [engine.machine.read(layer.name, "x_F").copy() for layer in network.layers[1:]]

    corrected = predictions()
    stream.reset()
    np.testing.assert_equal(corrected, predictions())
