import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import diffpc_compiler as dpc
from diffpc_compiler.formats import choose

FIXTURE = Path(__file__).parents[1] / "fixtures" / "version_1.safetensors"
EXPECTED = json.loads(FIXTURE.with_suffix(".json").read_text())
X = np.array(EXPECTED["x"], EXPECTED["dtype"])
NETWORK = "input x: 3\nlayer h = relu(dense(x, 4))\noutput y = dense(h, 2)"
ABSENT = object()


def header_of(path):
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["diffpc"])


def edited(folder, keys, value):
    """The fixture with one field changed, and with no checksum to give that away."""
    header = inner = header_of(FIXTURE) | {"checksum": None}
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = value
    if value is ABSENT:
        del inner[keys[-1]]
    save_file(load_file(FIXTURE), folder / "m.safetensors", {"diffpc": json.dumps(header)})
    return folder / "m.safetensors"


@pytest.mark.parametrize("target", ["reference", "numba"])
def test_version_1_opens_whole_and_predicts_exactly_what_it_did(target):
    model = dpc.load(FIXTURE, target)
    assert model.predict(X).tolist() == EXPECTED["outputs"]
    assert (model.classes[0], model.seed, len(model.history)) == ("zéro", 1, 4)
    assert model.history[-1].validation.accuracy == 62 / 144
    errors = model.relax(X, range(8)).errors
    assert {name: errors[name].tolist() for name in EXPECTED["errors"]} == EXPECTED["errors"]


def test_spike_counts_open_as_counters():
    traffic = dpc.load(FIXTURE, "float").history[0].traffic
    assert traffic.error_spikes.total() > traffic.error_spikes["no such layer"] == 0


def test_new_rules_for_choosing_formats_do_not_change_a_saved_model(monkeypatch):
    monkeypatch.setattr(choose, "INPUT_BITS", 5)
    model = dpc.load(FIXTURE, "reference")
    assert model.predict(X).tolist() == EXPECTED["outputs"]
    model.set_weights({})  # which does choose again
    assert model.predict(X).tolist() != EXPECTED["outputs"]


@pytest.mark.parametrize("target", ["reference", "float"])
def test_loading_and_saving_again_gives_the_same_bytes(target, tmp_path):
    model = dpc.compile(NETWORK + "\nprepare standardize", target)
    model.fit(np.eye(3), [0, 1, 1], epochs=2)
    model.classes = ("<a>", "β\udcff")
    model.save(tmp_path / "a")
    dpc.load(tmp_path / "a", target).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_network_is_saved_with_its_defaults_spelt_out(tmp_path):
    dpc.compile(NETWORK, "float").save(tmp_path / "m")
    text = header_of(tmp_path / "m")["network"]
    assert all(part in text for part in ("prepare auto", "bias=true", "gamma=", "weights=", "lr="))


def test_a_field_from_a_later_release_is_ignored(tmp_path):
    model = dpc.load(edited(tmp_path, ["formats", "comment"], [1]), "reference")
    assert model.predict(X).tolist() == EXPECTED["outputs"]


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["format_version"], 3, "format version 3; upgrade"),
        (["format_version"], "1", "no format version"),
        (["network"], ABSENT, "missing required field `network`"),
        (["seed"], True, "Expected `int`, got `bool` - at `seed`"),
        (["seed"], -1, "seed is negative"),
        (["classes"], "abc", "got `str` - at `classes`"),
        (["classes", 1], 7, r"Expected `str`, got `int` - at `classes\[1\]`"),
        (["history", 1, "traffic", "error_spikes", "digit"], 1.5, r"1\.5.*traffic\.error_spikes`"),
        (["history", 1, "traffic", "error_spikes"], [], r"`history\[1\]\.traffic\.error_spikes`"),
        (["history", 0, "train", "squared_error"], 10**400, "train.squared_error`"),
        (["passes", 0], "mine.py:Pass", "mine.py:Pass, which is not installed"),
        (["history", 0, "train", "samples"], 0, "epoch 1 are impossible"),
        (["history", 1, "traffic", "error_spikes", "digit"], 10**400, "epoch 2 are impossible"),
        (["formats", "layers", "edges"], ABSENT, "has a layer 'edges'"),
        (["formats", "weights", "digit.bias"], ABSENT, "has a weight 'digit.bias'"),
        (["formats", "weights", "digit.weight", "bits"], 30, "should have 8 bits"),
        (["formats", "weights", "digit.bias", "fraction"], 3, "digit.bias is"),
        (["formats", "layers", "digit", "state", "fraction"], 10**9, "digit: state is"),
        (["formats", "layers", "digit", "state", "fraction"], 1, "cannot be lowered"),
        (["formats", "layers", "digit", "state"], 24, r"Expected `object`.*layers.*\.state`"),
        (["formats", "layers", "digit", "state", "bits"], 2, "digit: state is i2"),
        (["formats", "threshold_grid"], -3, "would round to 0"),
    ],
)
def test_a_bad_header_is_named(keys, value, message, tmp_path):
    with pytest.raises(dpc.DataError, match=f"m.safetensors.*{message}"):
        dpc.load(edited(tmp_path, keys, value), "reference")


@pytest.mark.parametrize("text", ["", "[]", "{", "[" * 100_000], ids=len)
def test_a_header_that_is_not_an_object(text, tmp_path):
    save_file(load_file(FIXTURE), tmp_path / "m", {"diffpc": text})
    with pytest.raises(dpc.DataError, match="is damaged"):
        dpc.load(tmp_path / "m")


def test_a_file_cut_short_or_with_a_flipped_bit_is_refused(tmp_path):
    whole, path = FIXTURE.read_bytes(), tmp_path / "m"
    for at in range(0, len(whole), 53):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(data)
            with pytest.raises(dpc.DataError):
                dpc.load(path, "reference")


def test_a_state_dict_is_weights_but_not_a_model(tmp_path):
    weights = dpc.compile(NETWORK, "float", seed=5).weights
    renamed = {name.replace("h.", "0.").replace("y.", "2."): w for name, w in weights.items()}
    save_file(renamed, tmp_path / "w")
    model = dpc.compile(NETWORK, "float", weights=tmp_path / "w")
    np.testing.assert_equal(model.weights, weights)
    with pytest.raises(dpc.DataError, match="tensors but no network"):
        dpc.load(tmp_path / "w")
    with pytest.raises(dpc.DataError, match="is not a model"):
        model.save(tmp_path / "w")


def test_a_full_disk_leaves_the_last_good_file(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "m"
    dpc.compile(NETWORK, "float").save(path)
    before, larger = path.read_bytes(), dpc.load(FIXTURE, "float")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before), limits[1]))
    try:
        with pytest.raises(dpc.DiffPCError, match="cannot write"):
            larger.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])
