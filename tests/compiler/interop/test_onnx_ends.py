"""Networks with several inputs and outputs, delays, latents or frozen layers, in ONNX and NIR."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_graphs import Graph

import diffpc_compiler as dpc
from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.interop.nir_export import export_nir
from diffpc_compiler.interop.onnx_export import export_onnx
from diffpc_compiler.interop.onnx_import import import_onnx

SEVERAL = """input image: [1, 4, 4]
    input pose: 3
    layer edges = relu(conv(image, 2, kernel=3)), learn=false
    layer h = relu(dense(edges, 8) + dense(pose, 8))
    output kind = softmax(dense(h, 3))
    output place = dense(h, 2)"""
DELAYS = """input x: [1, 2, 2]
    layer h = tanh(dense(x, 5) + dense(delay(h, 1), 5) + dense(delay(x, 3) + delay(x, 1), 5))
    output y = dense(h, 2) + dense(delay(y, 2), 2)"""
LATENT = "input x: 3\nlatent code: 2\noutput y = dense(x, 3) + dense(code, 3)"
RANDOM = np.random.default_rng(0)
X = {
    "image": RANDOM.random((24, 1, 4, 4), np.float32),
    "pose": (RANDOM.random((24, 3)) * [50, 1, 4] + 100).astype(np.float32),
}
Y = {"kind": np.arange(24) % 3, "place": RANDOM.random((24, 2)) * 30 + 7}


def exported(model, folder):
    export_onnx(model, path := str(folder / "m.onnx"))
    onnx.checker.check_model(path, full_check=True)
    return path


def evaluated(path, feeds):
    evaluator = ReferenceEvaluator(str(path))
    return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


def assert_close(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-4)


def written(path, g, inputs, outputs):
    """`inputs` has each one's type and shape, and `outputs` each one's value, by name."""
    ins = [helper.make_tensor_value_info(n, kind, ["n", *s]) for n, (kind, s) in inputs.items()]
    outs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in outputs]
    nodes = [*g.nodes, *(helper.make_node("Identity", [v], [n]) for n, v in outputs.items())]
    graph = helper.make_graph(nodes, "g", ins, outs, g.tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


def test_several_ends_go_out_and_back_with_their_names_and_units(tmp_path, run):
    model = dpc.compile(SEVERAL, "float")
    model.fit(X, Y, epochs=2)
    scalings = model.setup.preparation
    assert not scalings.input.is_identity
    assert not scalings.output.is_identity
    assert_close(evaluated(path := exported(model, tmp_path), X), model.predict(X))
    assert_close(import_onnx(path, x=X).model.predict(X), model.predict(X))
    np.savez("data.npz", **X, **Y)
    code, out, err = run("import", path, "--data", "data.npz", "-o", "back.dpc")
    assert (code, "agrees with m.onnx" in out) == (0, True), err
    assert_close(dpc.load("back.safetensors", "float").predict(X), model.predict(X))
    spiking = dpc.load("back.safetensors", "reference").predict(X)
    np.testing.assert_allclose(spiking["place"], model.predict(X)["place"], rtol=0.05)
    assert "arrays called image, pose" in run("import", path, "--data", "digits", "-o", "b.dpc")[2]


def test_delays_export_as_one_frame_with_its_past(tmp_path):
    model, ids = dpc.compile(DELAYS, "float"), np.arange(24) // 8
    x = RANDOM.random((24, 1, 2, 2), np.float32) * 40 + 10
    model.fit(x, Y["place"], sequence=ids, epochs=2)
    path, frames = exported(model, tmp_path), []
    shapes = {"h": (1, 5), "x": (3, 1, 2, 2), "y": (2, 2)}
    past = {f"{name}@past": np.zeros((3, *shape), np.float32) for name, shape in shapes.items()}
    for time in range(8):
        found = evaluated(path, {"x": x[time::8], **past})
        past = {f"{name}@past": found[f"{name}@next"] for name in shapes}
        frames.append(found["y"])
    expected = model.predict(x, sequence=ids).reshape(3, 8, 2)
    np.testing.assert_allclose(np.stack(frames, axis=1), expected, rtol=1e-4)


def test_each_input_keeps_its_own_type_and_layout_and_foreign_names_are_made_valid(tmp_path):
    g = Graph()
    pixels = g.Transpose(g.Div(g.Cast("in:0", to=TensorProto.FLOAT), 255.0), perm=[0, 3, 1, 2])
    seen = g.Gemm(g.Flatten(g.Relu(g.conv(pixels))), (8, 4))
    logits = g.Gemm(g.Relu(g.Add(seen, g.Gemm("in_0", (3, 4)))), (4, 3))
    inputs = {"in:0": (TensorProto.UINT8, [4, 4, 2]), "in_0": (TensorProto.FLOAT, [3])}
    outputs = {"learn": g.Softmax(logits), "conv1": logits, "7\noutput z = x": g.Sigmoid(seen)}
    path = written(tmp_path / "m.onnx", g, inputs, outputs)
    image = RANDOM.integers(256, size=(9, 4, 4, 2), dtype=np.uint8)
    pose = RANDOM.random((9, 3), np.float32)
    expected = evaluated(path, given := {"in:0": image, "in_0": pose}).values()
    names = ["_learn", "conv1", "_7_output_z___x"]
    for x in (None, given):
        model = import_onnx(path, x=x).model
        found = model.predict({"in_0_2": image, "in_0": pose})
        assert_close(found, dict(zip(names, expected, strict=True)))
    assert [layer.loss.name for layer in model.network.outputs] == ["softmax", "", "sigmoid"]
    with pytest.raises(DataError, match="give an array under each name"):
        import_onnx(path, x=pose)
    with pytest.raises(DataError, match="several outputs, so none is rescaled"):
        import_onnx(path, classifier=True)


def test_an_input_that_nothing_reads_is_refused(tmp_path):
    g, inputs = Graph(), dict.fromkeys("ab", (TensorProto.FLOAT, [3]))
    outputs = {"y": g.Gemm("a", (3, 2))}
    with pytest.raises(DataError, match="no output depends on the input 'b'"):
        import_onnx(written(tmp_path / "m.onnx", g, inputs, outputs))


@pytest.mark.parametrize(
    ("export", "text", "message"),
    [
        (export_onnx, LATENT, "'code' to ONNX: a latent"),
        (export_nir, LATENT, "'code' to NIR: a latent"),
        (export_nir, DELAYS, "'h' to NIR: it reads a delay"),
        (export_nir, SEVERAL, "'pose' to NIR: it is a second input"),
        (export_nir, "input x: 2\noutput a = dense(x, 2)\noutput b = x", "'b' .* second output"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(tmp_path, export, text, message):
    with pytest.raises(CompileError, match=message):
        export(dpc.compile(text, "float"), tmp_path / "m")
    assert not list(tmp_path.iterdir())
