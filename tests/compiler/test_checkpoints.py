import errno
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.learning.course import Course
from diffpc_compiler.storage import model_file
from diffpc_compiler.storage.run_files import checkpoint_path

NETWORK = """
input  x: [1, 4, 4]
layer  h = dropout(relu(dense(x, 8)), 0.2)
output y = dense(h, 3)
schedule cyclic(cycles=4, gamma=0.2)
prepare standardize
augment shift(1), flip
learn {}
"""
ADAMW = NETWORK.format("adamw(lr=0.02, batch=4, epochs=3, clip=1)")
X = np.random.default_rng(0).integers(0, 256, (30, 1, 4, 4), np.uint8)
Y = np.arange(30) % 3


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.safetensors"


@pytest.fixture
def interrupt(monkeypatch):
    """Press Ctrl-C during batch number `batch`, counted from 1 from now on."""
    rate, handler = Course.rate, signal.signal(signal.SIGINT, signal.default_int_handler)

    def arm(batch, presses=1):
        calls = count(1)

        def pressing(*arguments):
            for _ in range(presses if next(calls) == batch else 0):
                signal.raise_signal(signal.SIGINT)
            return rate(*arguments)

        monkeypatch.setattr(Course, "rate", pressing)
        monkeypatch.setattr(
            "diffpc_compiler.learning.batches.PATIENCE", 0
        )  # so spans are one batch
        return pytest.raises(KeyboardInterrupt)

    yield arm
    signal.signal(signal.SIGINT, handler)


def train(path, network=ADAMW, target="reference", *, x=X, y=Y, seed=0, weights=None, **options):
    model = dpc.compile(network, target, seed=seed, weights=weights)
    model.fit(x, y, save_to=path, **{"validation": 0.2, "resume": True} | options)
    return model


def batches_in(path):
    return model_file.read(checkpoint_path(path)).header.progress.batches


@pytest.mark.parametrize(
    ("target", "learn"),
    [
        (target, learn)
        for target in ("numba", "reference", "float")
        for learn in ("adamw(batch=4, lr=0.02, clip=1)", "sgd(batch=4, lr=0.05)", "local(lr=0.01)")
    ],
)
def test_a_broken_run_writes_the_same_bytes(target, learn, path, interrupt):
    network, epoch = NETWORK.format(learn), 24 if "local" in learn else 6
    unbroken = train(path.with_name("unbroken"), network, target, epochs=3)
    done = 0
    for batches in (3, 1, epoch - 4, epoch + 2):  # within an epoch, twice, then at its end
        with interrupt(batches):
            train(path, network, target, epochs=3)
        assert (batches_in(path), path.exists()) == (done := done + batches, False)
    assert train(path, network, target, epochs=3).history == unbroken.history
    assert path.read_bytes() == path.with_name("unbroken").read_bytes()
    assert not checkpoint_path(path).exists()


def test_formats_that_had_to_widen_stay_wide(path, interrupt):
    y = np.zeros((30, 3))
    y[0] = 3000  # it comes up once an epoch, so a review after it would forget it
    network = "input x: [1, 4, 4]\noutput y = dense(x, 3)\nlearn adamw(batch=2, epochs=2)"
    network += "\nprepare none"
    unbroken = train(path.with_name("unbroken"), network, y=y, validation=None)
    assert unbroken.engine.headroom
    with interrupt(29):
        train(path, network, y=y, validation=None)
    assert train(path, network, y=y, validation=None).formats == unbroken.formats


def test_local_biases_too_long_for_a_float_resume_exactly(path, interrupt):
    network = (
        "input x: [1, 4, 4]\noutput y = dense(x, 3)\nquantize weights=16\nlearn local(lr=0.02)"
    )
    network, y = network + "\nprepare none", np.full((30, 3), 40.0)
    unbroken = train(path.with_name("unbroken"), network, y=y, epochs=1)
    with interrupt(20):
        train(path, network, y=y, epochs=1)
    stored = [m.engine.machine.stored() for m in (unbroken, train(path, network, y=y, epochs=1))]
    assert stored[0]["y.bias"].min() > 2**24
    np.testing.assert_equal(*map(dict, stored))


def test_another_fixed_point_target_or_the_stopped_model_can_finish(path, interrupt):
    train(path.with_name("unbroken"))
    model = dpc.compile(ADAMW, "numba")
    for resume in (False, True):
        with interrupt(4):
            model.fit(X, Y, validation=0.2, save_to=path, resume=resume)
    assert dpc.load(checkpoint_path(path), "reference").history == model.history
    train(path)
    assert path.read_bytes() == path.with_name("unbroken").read_bytes()


def test_a_second_press_stops_at_once_and_leaves_the_last_epoch(path, interrupt):
    with interrupt(9, presses=2):
        train(path)
    assert batches_in(path) == 6
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_press_in_the_last_batch_saves_the_model_and_still_stops(path, interrupt):
    with interrupt(18):
        train(path)
    assert len(dpc.load(path, "float").history) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed: 0 there, 1 here"),
        ({"epochs": 4}, "epochs: 3 there, 4 here"),
        ({"validation": None}, "validation: 6 samples .* there, none here"),
        ({"validation": 0.5}, "validation: 6 samples"),
        ({"x": X[::-1]}, "CRC"),
        ({"network": ADAMW.replace("0.02", "0.03")}, "lr=0.02.* where .*lr=0.03"),
        ({"target": "float"}, "arithmetic: fixed point there"),
        ({"weights": "other"}, "starting weights"),
    ],
)
def test_only_the_same_run_resumes(change, message, path, interrupt, monkeypatch):
    monkeypatch.chdir(path.parent)
    dpc.compile(ADAMW, "float", seed=9).save("other")
    with interrupt(8):
        train(path)
    with pytest.raises(dpc.DataError, match=f"cannot resume from .*{message}"):
        train(path, **change)
    assert batches_in(path) == 8


def test_a_finished_run_resumed_does_nothing(path):
    first, before = train(path), path.stat()
    again = train(path, on_epoch=pytest.fail)
    assert (again.history, path.stat().st_ino) == (first.history, before.st_ino)
    np.testing.assert_equal(again.weights, first.weights)
    with pytest.raises(dpc.DataError, match="epochs: 3 there, 5 here"):
        train(path, epochs=5)


def test_forgetting_to_resume_does_not_set_the_checkpoint_back(path, interrupt):
    with interrupt(14):
        train(path)
    with interrupt(7):
        train(path, resume=False)
    assert batches_in(path) == 14


def test_an_earlier_model_outlives_a_run_that_diverges(path):
    train(path)
    before, model = path.read_bytes(), dpc.compile(ADAMW, "float")
    with pytest.raises(dpc.RunError, match="diverged"):
        model.fit(X, Y, save_to=path, on_epoch=lambda _: model.setup.parameters["y.weight"].fill(9))
    assert batches_in(path) == 8
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_last_checkpoint(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(dpc.DiffPCError, match="No space left"):
        train(path, on_epoch=lambda _: monkeypatch.setattr(os, "fsync", full))
    assert (batches_in(path), list(path.parent.iterdir())) == (6, [checkpoint_path(path)])


def test_a_checkpoint_whose_counts_disagree_is_refused(path, interrupt):
    with interrupt(9):
        train(path)
    saved = model_file.read(checkpoint_path(path))
    header = replace(saved.header, progress=replace(saved.header.progress, batches=10))
    model_file.write(checkpoint_path(path), replace(saved, header=header))
    with pytest.raises(dpc.DataError, match="progress does not fit"):
        train(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes", "is not a model"),
        ("notes/m", "cannot write"),
        (".", "is a folder"),
        ("x" * 300, "cannot write"),
        ("best", "best.checkpoint is a finished model"),
    ],
)
def test_an_output_that_cannot_be_written_fails_before_training(name, message, tmp_path):
    (tmp_path / "notes").write_text("mine")
    dpc.compile(ADAMW, "float").save(tmp_path / "best.checkpoint")
    with pytest.raises(dpc.DataError, match=message):
        train(tmp_path / name, resume=False, on_epoch=pytest.fail)


def test_what_killed_saves_left_is_swept_once_it_is_old(path):
    old, new, theirs = (path.with_name(f".diffpc-{c * 16}.tmp") for c in "01z")
    for each in (old, new, theirs):
        each.touch()
    for each in (old, theirs):
        os.utime(each, (0, 0))
    train(path)
    assert set(path.parent.iterdir()) == {path, new, theirs}


@pytest.mark.skipif(os.name == "nt", reason="it sends SIGINT")
def test_the_command_stops_on_ctrl_c_and_resumes(path):
    np.savez(data := path.with_name("data.npz"), x_train=X, y_train=Y, x_test=X, y_test=Y)
    (network := path.with_name("net.dpc")).write_text(ADAMW)
    start = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from diffpc_compiler.cli import diffpc; diffpc()"
    )
    command = [sys.executable, "-c", start, "train", network, "--data", data, "-o", path]
    command += ["--target", "reference", "--epochs", "20", "--resume", "--json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        assert run.stderr.readline().startswith("epoch 1:")
        run.send_signal(signal.SIGINT)
        said = run.stderr.read()
    assert (run.returncode, "--resume" in said, "Traceback" in said) == (130, True, False)
    resumed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert resumed.returncode == bool(json.loads(resumed.stdout)["problems"])  # the data is noise
    assert resumed.stderr.startswith("resuming from")
    assert json.loads(resumed.stdout)["epochs"] == 20
    unbroken = train(path.with_name("unbroken"), epochs=20, validation=None)
    np.testing.assert_equal(dpc.load(path, "reference").weights, unbroken.weights)
