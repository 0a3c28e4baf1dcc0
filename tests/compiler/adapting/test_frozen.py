"""`learn=false`: a frozen layer never changes, and costs only what the layers around it need."""

from copy import copy

import numpy as np
import pytest
from safetensors.numpy import load_file

import diffpc_compiler as dpc
from diffpc_compiler.errors import DataError

CHAIN = """\
input  x: 6
layer  a = relu(dense(x, 8))
layer  b = relu(dense(a, 8))
output y = dense(b, 3)
"""
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((12, 6), np.float32), np.arange(12) % 3
ADAMW, SGD = "adamw(batch=2, weight_decay=1)", "sgd(batch=2, weight_decay=0.1, clip=1)"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model = dpc.compile(CHAIN, "reference", set={"learn.batch": 4})
    model.fit(X, Y, epochs=2)
    model.save(path := tmp_path_factory.mktemp("frozen") / "model.safetensors")
    return path


def check_only_the_rest_changed(layer, before, after):
    for name in (name for name in before if "/" not in name):
        is_same = before[name].tobytes() == after[name].tobytes()
        assert is_same == name.startswith(f"{layer}."), name


def stream_through(model):
    with model.stream() as stream:
        for frame, label in zip(X, Y, strict=True):
            stream.step(frame, label)


@pytest.mark.parametrize("target", ["reference", "float"])
@pytest.mark.parametrize(
    ("layer", "learn"), [("a", ADAMW), ("b", ADAMW), ("y", SGD), ("b", "local")]
)
def test_it_keeps_its_bits_while_the_layers_on_each_side_learn(
    target, layer, learn, saved, tmp_path
):
    before = dpc.load(saved, target).weights
    model = dpc.load(saved, target, set={f"{layer}.learn": False, "learn": learn})
    model.fit(X[:8], Y[:8], epochs=1)
    stream_through(model)
    model.save(path := tmp_path / "after.safetensors")
    check_only_the_rest_changed(layer, before, model.weights)
    check_only_the_rest_changed(layer, before, dpc.load(path, target).weights)
    check_only_the_rest_changed(layer, load_file(saved), load_file(path))


def test_errors_pass_down_through_it_as_if_it_learnt(saved):
    thawed, frozen = (dpc.load(saved, "reference", set={"b.learn": v}) for v in (True, False))
    wanted, found = thawed.gradients(X, Y), frozen.gradients(X, Y)
    assert wanted["a.weight"].any()
    np.testing.assert_array_equal(found["a.weight"], wanted["a.weight"])
    assert not found["b.weight"].any()


def test_a_frozen_base_has_no_error_unit_transposed_synapse_or_update():
    graph = dpc.compile(CHAIN, "reference", set={"a.learn": False, "b.learn": False}).graph
    assert [unit.layer for unit in graph.units() if unit.kind == "error"] == ["y"]
    assert not any(synapse.transposed for synapse in graph.synapses())
    assert {update.post[0] for update in graph.bindings.updates.values()} == {"y"}
    assert not any(graph.core(name).programs["relax"] for name in "ab")


@pytest.mark.parametrize("learn", ["adamw(batch=2)", "local"])
def test_its_mask_never_chooses_again(learn):
    settings = {"a.learn": False, "learn": learn, "magnitude-pruning.keep": 0.5}
    model = dpc.compile(CHAIN, "reference", passes="+magnitude-pruning", set=settings)
    before = model.weights
    assert not before["a.weight"].all()
    for _ in range(2):
        model.fit(X, Y, epochs=1)
        model.engine.remask(0)  # as at the start of a run, when nothing that learns is pruned
        assert model.graph.factors["b.weight"].all()
        np.testing.assert_array_equal(model.weights["a.weight"], before["a.weight"])


def test_setting_other_weights_does_not_round_it_again(saved):
    model = dpc.load(saved, "reference", set={"b.learn": False})
    before = model.weights
    model.set_weights({"a.weight": 64 * before["a.weight"], "y.bias": np.ones(3)})
    for name in ("b.weight", "b.bias"):
        np.testing.assert_array_equal(model.weights[name], before[name])


@pytest.mark.parametrize("learn", [ADAMW, "local"])
def test_a_run_resumes_to_the_same_bytes(learn, saved, tmp_path):
    def stop(epoch):
        raise DataError("stop")

    def run(name, **options):
        model = dpc.load(saved, "reference", set={"a.learn": False, "learn": learn})
        model.fit(X[:6], Y[:6], epochs=2, save_to=tmp_path / name, **options)
        return (tmp_path / name).read_bytes()

    with pytest.raises(DataError, match="stop"):
        run("broken", on_epoch=stop)
    assert run("broken", resume=True) == run("whole")


def test_a_copy_streams_to_the_same_bits(saved):
    model = dpc.load(saved, "reference", set={"a.learn": False, "learn": "local"})
    model.partial_fit(X[:3], Y[:3])
    twin = copy(model)
    for each in (model, twin):
        stream_through(each)
    np.testing.assert_equal(twin.weights, model.weights)
