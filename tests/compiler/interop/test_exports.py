from functools import partial

import nir
import numpy as np
import onnx
import onnx_graphs
import pytest
from onnx.reference import ReferenceEvaluator

import diffpc_compiler as dpc
from diffpc_compiler.errors import CompileError
from diffpc_compiler.interop.nir_export import export_nir
from diffpc_compiler.interop.nir_simulation import simulate
from diffpc_compiler.interop.onnx_export import export_onnx

NETWORKS = {
    "dense": "input x: 6 in [-2, 5]\nlayer h = clip(dense(x, 9), 0.5)\noutput y = dense(h, 3)",
    "images": """input x: [2, 6, 6]
        layer a = relu(conv(x, 4, kernel=[3, 1], padding=[1, 0], groups=2))
        layer b = relu(concat(conv(a, 2, kernel=1), a) + concat(a, x))
        layer c = conv(avgpool(concat(a, b), 2), 3, kernel=2)
        output y = dense(concat(flatten(c), flatten(avgpool(b, 3, 2, 1))), 3)""",
    "gains": """input x: [2, 4, 4]
        layer a = relu(0.7 * conv(1.5 * x, 2, kernel=1) + x * 0.3)
        output y = 2 * dense(concat(0.5 * avgpool(a, 2), avgpool(a + 3 * x, 2)), 3)""",
    "series": """input x: [2, 8]
        layer a = relu(conv(x, 3, kernel=3, stride=2))
        output y = concat(flatten(conv(a, 2, kernel=2)), flatten(avgpool(a, 2)),
                          dense(a + a, 2))""",
}
MAXPOOL = "input x: [1, 4, 4]\nlayer h = conv(x, 2, 1)\noutput y = dense(maxpool(h, 2, 2, 1), 3)"


def prepared(text, prepare="standardize"):
    model, random = dpc.compile(f"{text}\nprepare {prepare}", "float"), np.random.default_rng(0)
    x = random.random((32, *model.network.input.shape), np.float32)
    model.fit(x, np.zeros(32, int), epochs=0)
    model.set_weights({k: w + random.normal(0, 0.1, w.shape) for k, w in model.weights.items()})
    return model, x


LOSSES = {
    loss: NETWORKS["dense"].replace("dense(h, 3)", f"{loss}(dense(h, 3))")
    for loss in ("softmax", "sigmoid")
}
IN_ONNX = {**NETWORKS, **LOSSES, "maxpool": MAXPOOL}


@pytest.mark.parametrize("text", IN_ONNX.values(), ids=list(IN_ONNX))
def test_onnx_matches_float(tmp_path, text):
    model, x = prepared(text)
    export_onnx(model, path := str(tmp_path / "m.onnx"))
    onnx.checker.check_model(path, full_check=True)
    found = ReferenceEvaluator(path).run(None, {"x": x})[0]
    np.testing.assert_allclose(found, model.predict(x), rtol=0, atol=1e-5)


@pytest.mark.parametrize("reader", ["standard", "snntorch"])
@pytest.mark.parametrize("name", NETWORKS)
def test_nir_rates_follow_float(tmp_path, name, reader):
    model, x = prepared(NETWORKS[name])
    agreement = export_nir(model, tmp_path / "m.nir", x=x, reader=reader)
    graph, expected = nir.read(tmp_path / "m.nir"), model.predict(x)
    found = simulate(graph, x.reshape(len(x), -1), int(graph.metadata["steps"]))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert agreement.error == pytest.approx(error, rel=1e-2)
    # A reset to 0 loses what a strong synapse overshoots by, which would hide a wrong scale.
    lossless = simulate(graph, x.reshape(len(x), -1), 1000, subtract=True)
    assert np.linalg.norm(lossless - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["images", "series"])
def test_nir_suits_readers_that_add_a_batch_and_go_in_order(tmp_path, name):
    export_nir(prepared(NETWORKS[name])[0], tmp_path / "m.nir", steps=1)
    graph = nir.read(tmp_path / "m.nir")
    assert all(list(graph.nodes).index(a) < list(graph.nodes).index(b) for a, b in graph.edges)
    flattens = [node for node in graph.nodes.values() if isinstance(node, nir.Flatten)]
    batched = [(7, *node.input_type["input"]) for node in flattens]
    assert {shape[: node.start_dim] for shape, node in zip(batched, flattens, strict=True)} == {
        (7,)
    }


def test_nir_for_snntorch_has_only_what_it_reads_rightly(tmp_path):
    export_nir(prepared(NETWORKS["gains"])[0], tmp_path / "m.nir", steps=1, reader="snntorch")
    nodes = nir.read(tmp_path / "m.nir").nodes.values()
    assert not any(isinstance(node, nir.IF | nir.SumPool2d) for node in nodes)
    (neurons,) = (node for node in nodes if isinstance(node, nir.LIF))
    kept, gain = 1 - 1e-4 / neurons.tau, neurons.r * 1e-4 / neurons.tau  # as snnTorch has them
    np.testing.assert_allclose([kept**500, gain], 1, atol=1e-3)


def test_nir_without_neurons_is_exact(tmp_path):
    model, x = prepared(NETWORKS["images"].replace("relu", ""))
    assert export_nir(model, tmp_path / "m.nir", x=x).error < 1e-5


def test_nir_gives_the_logits(tmp_path):
    model, x = prepared(LOSSES["softmax"].replace("clip(dense(x, 9), 0.5)", "dense(x, 9)"))
    export_nir(model, tmp_path / "m.nir", x=x)
    odds = np.exp(simulate(nir.read(tmp_path / "m.nir"), x, 5))
    np.testing.assert_allclose(odds / odds.sum(1, keepdims=True), model.predict(x), atol=1e-5)


def test_nir_refuses_a_max_pool(tmp_path):
    with pytest.raises(CompileError, match=r"layer 'y'.*max-pool"):
        export_nir(prepared(MAXPOOL)[0], tmp_path / "m.nir")
    assert not list(tmp_path.iterdir())


def test_the_commands_go_out_and_back_and_overwrite_nothing(tmp_path, monkeypatch):
    diffpc = partial(onnx_graphs.diffpc, monkeypatch)
    monkeypatch.chdir(tmp_path)
    model, x = prepared(NETWORKS["dense"], "none")
    model.save("m.safetensors")
    assert not diffpc("export m.safetensors --format onnx")
    assert "m.onnx exists" in diffpc("export m.safetensors --format onnx")
    assert "m.safetensors exists" in diffpc("import m.onnx")
    assert not diffpc("import m.onnx --keep-outputs -o back.dpc --input-range -2 5")
    back = dpc.compile("back.dpc", "float", weights="back.safetensors")
    np.testing.assert_allclose(back.predict(x), model.predict(x), atol=1e-5)
