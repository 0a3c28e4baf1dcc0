"""`diffpc explain`"""

import json

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.backend.explanation import operations
from diffpc_compiler.cli.commands.explain import explain
from diffpc_compiler.data import load
from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import Assign, Const, Ref, Send, When

NET = "input x: [8, 8]\nlayer h = relu(dense(x, 20))\noutput y = dense(h, 10)\n"


@pytest.fixture
def net(tmp_path):
    (path := tmp_path / "net.dpc").write_text(NET)
    return path


def test_operations_are_counted_over_every_branch():
    a = Ref("a")
    assert operations((Assign("a", a + a * 2), When(a > 0, (Send("s", Const(1)),)))) == 5


def test_spikes_and_energy_are_those_of_a_real_run(net, capsys):
    explain(net, "loihi2", data="digits", samples=10_000, as_json=True)
    found = json.loads(capsys.readouterr().out)
    dataset = load("digits", only_test=True)
    data = dataset.test or dataset.train
    run = dpc.compile(net, "reference").relax(data.x, data.y)
    activity, errors = (
        s.sum() / len(data) for s in (run.activity_spikes["h"], run.error_spikes["y"])
    )
    prediction, iteration = found["activity"]
    assert iteration["spikes"] - prediction["spikes"] == pytest.approx(activity + errors)
    relaxing = iteration["synaptic_operations"] - prediction["synaptic_operations"]
    assert relaxing == pytest.approx(10 * activity + 20 * errors)
    picojoules = 23.6 * iteration["synaptic_operations"] + 52 * 94 * iteration["ticks"]
    picojoules += (81 - 52) * iteration["spikes"]
    assert found["energy_estimate"][1]["total_microjoules"] == pytest.approx(picojoules / 1e6)
    assert "Loihi 1" in found["about_the_estimate"]


def test_a_saved_model_is_explained_under_a_profile(net, tmp_path, capsys):
    dpc.compile(net, "reference").save(saved := tmp_path / "model.safetensors")
    (profile := tmp_path / "chip.json").write_text('{"neurons_per_core": 10}')
    explain(saved, "loihi2", profile=profile)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["(all)", "94", "1,680", "10", "1"] in [row[:5] for row in rows]
    assert ["h.state", "x_F"] in [row[:2] for row in rows]
    assert ["Energy", "estimate"] not in rows
    with pytest.raises(CompileError, match="its own weights"):
        explain(saved, "loihi2", weights=saved)


def test_any_fixed_point_target_has_the_common_part(net, capsys):
    explain(net, "reference", overrides=["h.units=7"], as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert found["weights"][0]["shape"] == [7, 64]
    assert "cores" not in found
    with pytest.raises(CompileError, match="no registers"):
        explain(net, "float")
