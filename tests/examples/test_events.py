"""The event-camera example, through Tonic's own transforms."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from diffpc_compiler.frontend import parse_network

FOLDER = Path(__file__).parents[2] / "examples" / "events"
tonic = pytest.importorskip("tonic")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return runpy.run_path(str(FOLDER / "train.py"))


def test_it_learns_the_direction_of_simulated_events(script, monkeypatch, capsys):
    simulated = sys.modules["simulated"]
    monkeypatch.setattr(simulated, "NOISE", 0)  # so that a few steps are enough
    monkeypatch.setattr(simulated.MovingDigits, "__len__", lambda self: 400 if self.train else 100)
    quick = ["learn.epochs=2", "learn.lr=0.01", "learn.batch=32", "motion.filters=8"]
    monkeypatch.setattr(sys, "argv", ["train.py", "--target", "float", "--set", *quick])
    script["main"]()
    lengths, score = capsys.readouterr().out.splitlines()
    assert lengths == "400 recordings of 4 to 16 frames"
    assert float(score.split()[2].rstrip("%")) > 60  # of four directions


def test_its_baseline_has_no_delay(script):
    text = (FOLDER / "motion.dpc").read_text(encoding="utf-8")
    assert parse_network(text).delays
    assert not parse_network(script["without_delays"](text)).delays


def test_it_reads_files_laid_out_as_dvs_gesture_is(script, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(tonic.Dataset, "download", lambda self: pytest.fail("it would download"))
    random = np.random.default_rng(0)
    for part in ("ibmGestureTrain", "ibmGestureTest"):
        for user, label in np.ndindex(10, 10):
            (folder := tmp_path / "DVSGesture" / part / f"user{user}_led").mkdir(0o777, True, True)
            events = random.integers([128, 128, 2, 120 + 10 * user], size=(200, 4))  # x, y, p, ms
            np.save(folder / f"{label + 1}.npy", events[events[:, 3].argsort()].astype(float))
        (tmp_path / "DVSGesture" / f"{part}.tar.gz").touch()
    arguments = ["--gestures", str(tmp_path), "--target", "float", "--set", "learn.epochs=1"]
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
    script["main"]()
    assert "of 100 test recordings" in capsys.readouterr().out
