"""What `diffpc-compile --target numba` writes runs by itself."""

import os
import subprocess
import sys

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.library import MagnitudePruning

# Python's keywords and the generator's own names are fine names for layers.
TEXT = """
input  class: [4, 4]
layer  row = dropout(relu(dense(class, 20)), 0.1)
output import = dense(row, 3)
prepare standardize
"""
WITHOUT_US = """
import runpy, sys
for name in ("diffpc_compiler", "diffpc_numba", "diffpc_dsl", "networkx", "lark", "platformdirs"):
    sys.modules[name] = None
sys.path.insert(0, sys.argv.pop(1))
exec(sys.argv.pop(1))
"""


@pytest.fixture(scope="module")
def emitted(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("emitted"), np.random.default_rng(0)
    x, y = random.integers(256, size=(40, 4, 4), dtype=np.uint8), random.integers(3, size=40)
    model = dpc.compile(TEXT)
    model.fit(x, y, epochs=2)
    model.emit(folder / "a package")
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    return folder, model, x, y


def run(folder, code, *arguments):
    command = [sys.executable, "-c", WITHOUT_US, str(folder / "a package"), code, *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "DIFFPC_CACHE"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def command(folder, *arguments):
    return run(folder, "runpy.run_path(sys.path[0] + '/run.py', run_name='__main__')", *arguments)


def test_its_command_gives_the_model_s_outputs_and_score(emitted):
    folder, model, x, y = emitted
    done = command(folder, "x.npy", "--labels", "y.npy", "-o", "outputs.npy")
    assert done.stdout.strip() == str(model.evaluate(x, y)), done.stderr
    np.testing.assert_array_equal(np.load(folder / "outputs.npy"), model.predict(x))


def test_it_relaxes_as_the_model_does(emitted):
    folder, model, x, y = emitted
    code = """if True:
        import numpy as np, simulator
        np.save("row", simulator.load().relax(np.load("x.npy"), np.load("y.npy"))["row"])
    """
    assert run(folder, code).stderr == ""
    np.testing.assert_array_equal(np.load(folder / "row.npy"), model.relax(x, y).states["row"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["y.npy"], "takes [N, 4, 4]"), (["none.npy"], "cannot read"), (["-o", "x.npy"], "exists")],
)
def test_bad_input_gets_a_message(emitted, arguments, message):
    done = command(emitted[0], *arguments)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_layers_of_one_kind_share_a_module(tmp_path):
    layers = "".join(f"layer h{k + 1} = relu(dense(h{k}, {9 + k}))\n" for k in range(5))
    dpc.compile(f"input h0: 3\n{layers}output y = dense(h5, 2)").emit(tmp_path)
    hidden = sorted(path.name for path in (tmp_path / "simulator").glob("hidden*"))
    assert hidden == ["hidden_layer.py", "hidden_layer_2.py"]  # the first sends no error spikes


def test_an_edited_file_is_not_overwritten(tmp_path):
    model = dpc.compile(TEXT)
    model.emit(tmp_path)
    (tmp_path / "run.py").write_text("mine")
    with pytest.raises(dpc.DiffPCError, match=r"run\.py \(edited\)"):
        model.emit(tmp_path)
    assert (tmp_path / "run.py").read_text() == "mine"


@pytest.mark.parametrize(
    ("layers", "folders"),
    [
        ("output y = dense(x, 3)", {"dense"}),
        ("output y = dense(x, 3)\nlearn local", {"dense"}),
        ("output y = conv(x, 3, kernel=2) + conv_transpose(x, 3, 2, padding=1)", {"conv"}),
        (
            "layer a = conv(x, 3, kernel=1)\noutput y = dense(maxpool(a, 2), 3)",
            {"conv", "dense", "pool"},
        ),
    ],
    ids=["dense", "local learning", "convolution", "all"],
)
def test_a_package_carries_only_what_it_runs(tmp_path, layers, folders):
    model = dpc.compile(f"input x: [1, 4, 4]\n{layers}")
    package, x = tmp_path / "a package", np.random.default_rng(0).random((5, 1, 4, 4))
    model.emit(package)
    ours = package / "simulator/runtime/numba"
    assert {path.name for path in ours.iterdir() if path.is_dir()} == {"schedule", *folders}
    assert not list(package.rglob("plasticity*"))
    np.save(tmp_path / "x.npy", x)
    assert command(tmp_path, "x.npy", "-o", "outputs.npy").stderr == ""
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), model.predict(x))


def test_a_pruned_network_takes_the_sparse_product(emitted, tmp_path):
    assert not list((emitted[0] / "a package").rglob("sparse*"))
    model = dpc.compile("input x: 150\noutput y = dense(x, 400)", passes=[MagnitudePruning(0.05)])
    model.emit(tmp_path / "a package")
    np.save(tmp_path / "x.npy", x := np.random.default_rng(0).random((70, 150), np.float32))
    code = """if True:
        import numpy as np, simulator
        network = simulator.load()
        np.save("outputs", network.predict(np.load("x.npy")))
        assert network.machine.projections[0].link._lists[False].get("sums").any()
    """
    assert run(tmp_path, code).stderr == ""
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), model.predict(x))
