"""The emitted package, in a Python that cannot import the compiler."""

import subprocess
import sys

import numpy as np
import pytest

import diffpc_compiler as dpc

NET = """\
input x: [1, 4, 5]
layer h = relu(dense(x, 6))
output y = sigmoid(dense(h, 3))
prepare standardize
schedule cyclic(n=3, cycles=3, gamma=0.5)
learn local(lr=0.05, bits=8, decay=none)
"""
OURS = ["diffpc_compiler", "diffpc_dsl", "diffpc_loihi2", "diffpc_numba", "numba", "lark"]
RUN = "import runpy\nsys.argv = ['run.py', *{}]\nrunpy.run_path('out/run.py', run_name='__main__')"
WIRED = """
from simulator.process import DiffPC

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

x, y = np.load("x.npy").reshape(4, -1), np.load("y.npy")
x[1, 0] = np.nan
for number, options in enumerate([{}, {"relax": True}, {"learn": True}]):
    network = DiffPC(**options)
    steps = len(x) * network.period
    camera, teacher = (source.RingBuffer(data=a.repeat(network.period, 0).T) for a in (x, y))
    screen = sink.RingBuffer(shape=(3,), buffer=steps + 1)
    camera.s_out.connect(network.x_in)
    teacher.s_out.connect(network.y_in)
    network.y_out.connect(screen.a_in)
    floats = {
        source.RingBuffer: source.PySendModelFloat,
        sink.RingBuffer: sink.PyReceiveModelFloat,
    }
    config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=floats)
    try:
        (camera if number else network).run(RunSteps(steps), config)
        states = network.layers["h"].x_T.get()
        camera.run(RunSteps(1))
        outputs = screen.data.get()[:, network.period :: network.period].T
    finally:
        camera.stop()
    np.savez(f"wired_{number}", outputs=outputs, states=states)
"""
DELAYS = """\
input a: 3
input b: 2
layer h = relu(dense(a, 4) + dense(delay(b, 2), 4) + dense(delay(h, 1), 4))
output kind = softmax(dense(h, 2))
output file = dense(h, 1)
schedule cyclic(n=2, cycles=2, gamma=0.5)
"""
LATENT = "latent z: 2\noutput y = dense(z, 3)\nschedule cyclic(n=3, cycles=3, gamma=0.5)\n"
PLAYED = """
from simulator.process import DiffPC

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

rows, network = np.load("rows.npy"), DiffPC(relax={relax})
steps = len(rows) * network.period + 1
player = source.RingBuffer(data=rows.repeat(network.period, 0).T)
screen = sink.RingBuffer(shape=network.y_out.shape, buffer=steps)
player.s_out.connect(network.{port})
network.y_out.connect(screen.a_in)
floats = {{source.RingBuffer: source.PySendModelFloat, sink.RingBuffer: sink.PyReceiveModelFloat}}
config = Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=floats)
try:
    player.run(RunSteps(steps - 1), config)
    states = network.layers["{layer}"].x_T.get()
    player.run(RunSteps(1))
    outputs = screen.data.get()[:, network.period :: network.period].T
finally:
    player.stop()
np.savez("played", outputs=outputs, states=states)
"""


def python(folder, code, without=OURS):
    block = f"import sys\nsys.modules.update(dict.fromkeys({without}))\nsys.path.insert(0, 'out')\n"
    command = [sys.executable, "-c", block + code]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


@pytest.fixture
def emitted(tmp_path):
    random = np.random.default_rng(0)
    x, y = random.random((4, 1, 4, 5), np.float32), random.random((4, 3), np.float32)
    with dpc.compile(NET, "reference") as model:
        model.fit(x, y, epochs=2)
        model.save(tmp_path / "model.safetensors")
    dpc.load(tmp_path / "model.safetensors", "loihi2").emit(tmp_path / "out")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", y)
    for folder in ("", "out", "out/simulator", "out/simulator/runtime/loihi2"):
        (tmp_path / folder / "notes.py").write_text("open('executed', 'w')\n")
    return model, x, y


def test_it_predicts_with_its_trained_weights_and_runs_no_other_script(emitted, tmp_path):
    model, x, _ = emitted
    result = python(tmp_path, RUN.format(["x.npy", "-o", "outputs.npy"]))
    assert (result.returncode, result.stderr) == (0, "")
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), model.predict(x))
    assert not (tmp_path / "executed").exists()


def test_its_process_can_be_wired_into_another_network(emitted, tmp_path):
    model, x, y = emitted
    result = python(tmp_path, WIRED)
    assert result.returncode == 0, result.stderr
    assert "not a finite number" in result.stderr
    predicting, relaxing, learning = (np.load(tmp_path / f"wired_{n}.npz") for n in range(3))
    expected = model.predict(x)
    expected[1] = np.nan
    np.testing.assert_array_equal(predicting["outputs"], expected)
    np.testing.assert_array_equal(relaxing["outputs"], expected)
    states = relaxing["states"] * model.formats.layers["h"].state.step
    np.testing.assert_array_equal(states, model.relax(x, y).states["h"][-1])
    np.testing.assert_array_equal(learning["outputs"][:2], expected[:2])
    assert (learning["outputs"][2:] != expected[2:]).any()
    assert not (tmp_path / "executed").exists()


def test_it_runs_sequences_with_several_inputs_and_outputs(tmp_path):
    random, ids = np.random.default_rng(0), np.array([0, 1, 0, 0, 1, 0])
    x = {"a": random.random((6, 3), np.float32) * 9, "b": random.random((6, 2), np.float32)}
    y = {"kind": np.array([1, 0]), "file": np.array([[20.0], [50.0]])}  # one for each sequence
    model = dpc.compile(DELAYS, "reference")
    model.fit(x, y, sequence=ids, epochs=2)
    model.save(tmp_path / "model.safetensors")
    dpc.load(tmp_path / "model.safetensors", "loihi2").emit(tmp_path / "out")
    np.savez(tmp_path / "x.npz", **x)
    np.save(tmp_path / "ids.npy", ids)
    np.save(tmp_path / "rows.npy", np.hstack([x["a"], x["b"]])[ids == 0])
    np.save(tmp_path / "y.npy", np.hstack([np.eye(2)[y["kind"]], y["file"]]))
    assert "--sequence ids.npy" in python(tmp_path, RUN.format(["x.npz"])).stderr
    assert "x.npz --sequence ids.npy" in (tmp_path / "out/README.md").read_text("utf-8")

    relax = """
import numpy as np, simulator
with simulator.load() as network:
    x, y, ids = dict(np.load("x.npz")), np.load("y.npy"), np.load("ids.npy")
    np.save("h", network.relax(x, y, sequence=ids)["h"])
"""
    command = RUN.format(["x.npz", "--sequence", "ids.npy", "--labels", "y.npy", "-o", "o.npz"])
    played = PLAYED.format(relax=False, port="x_in", layer="h")
    result = python(tmp_path, "\n".join([played, relax, command]))
    assert result.stdout.strip() == str(model.evaluate(x, y, sequence=ids)), result.stderr
    expected = model.predict(x, sequence=ids)
    np.testing.assert_equal(dict(np.load(tmp_path / "o.npz")), expected)
    first = np.hstack(list(expected.values()))[ids == 0]
    np.testing.assert_array_equal(np.load(tmp_path / "played.npz")["outputs"], first)
    states = model.relax(x, y, sequence=ids).states["h"]
    np.testing.assert_array_equal(np.load(tmp_path / "h.npy"), states)


def test_with_no_input_it_finds_the_latents_of_samples(tmp_path):
    np.save(tmp_path / "rows.npy", y := np.random.default_rng(0).random((2, 3), np.float32))
    dpc.compile(LATENT, "loihi2").emit(tmp_path / "out")
    played = PLAYED.format(relax=True, port="y_in", layer="z")
    result = python(tmp_path, played + RUN.format(["rows.npy", "-o", "z.npy"]))
    assert (result.returncode, result.stderr) == (0, "")
    model = dpc.compile(LATENT, "reference")
    expected = model.relax(None, y).states["z"]
    assert expected.any()
    np.testing.assert_array_equal(np.load(tmp_path / "z.npy"), expected)
    last = np.load(tmp_path / "played.npz")["states"] * model.formats.layers["z"].state.step
    np.testing.assert_array_equal(last, expected[-1])


@pytest.mark.parametrize(
    ("rest", "needed"),
    [
        ("output y = dense(x, 3)", set()),
        ("output y = dense(x, 3)\nlearn local", {"plasticity"}),
        ("output y = conv(maxpool(x, 2), 3, 1) + conv_transpose(x, 3, 1, 1, 1)", {"conv", "pool"}),
        ("layer h = dense(x, 3)\noutput y = dense(h, 3) + h", set()),
    ],
)
def test_it_holds_only_the_processes_that_it_runs(tmp_path, rest, needed):
    dpc.compile(f"input x: [1, 4, 4]\n{rest}\n", "loihi2").emit(tmp_path / "out")
    files = list((tmp_path / "out/simulator/runtime/loihi2").glob("*.py"))
    optional = {"conv", "plasticity", "pool"}
    assert {file.stem for file in files} & optional == needed
    assert not any(".settings" in file.read_text("utf-8") for file in files)
    result = python(tmp_path, RUN.format([]))
    assert (result.returncode, result.stderr) == (0, "")


def test_compiling_needs_no_lava_and_running_says_how_to_get_it(tmp_path):
    code = f"""
import diffpc_compiler as dpc
model = dpc.compile({NET!r}, "loihi2")
model.emit("out")
try:
    model.predict([[0] * 20])
except dpc.DiffPCError as error:
    print(error)
"""
    install = "pip install --no-deps --ignore-requires-python lava-nc==0.10.0"
    assert install in python(tmp_path, code, without=["lava"]).stdout
    result = python(tmp_path, RUN.format([]), without=[*OURS, "lava"])
    assert result.returncode == 1
    assert install in result.stderr
    assert "Traceback" not in result.stderr
