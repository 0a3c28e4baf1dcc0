"""`diffpc stream`, and the clips that it reads."""

import json
import signal
import sys
from itertools import count

import numpy as np
import pytest
from PIL import Image

import diffpc_compiler as dpc
from diffpc_compiler import cli
from diffpc_compiler.cli.datasets import Untrained
from diffpc_compiler.data.clips import read_clips
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.learning.stream import Stream
from diffpc_compiler.storage.run_files import checkpoint_path

TEXT = """
input x: [4, 4]
layer h = relu(dense(x, 20))
output y = dense(h, 4)
schedule cyclic(n=6, cycles=4, gamma=0.3)
infer predictions=fixed, carry=errors
learn sgd(lr=0.05, epochs=6)
"""
NETWORK = parse_network(TEXT)
NAMES = ("obj1", "obj2", "obj3", "obj10")


def view(number, angle):
    """A bright row for the object. The last pixel tells the angle."""
    pixels = np.full((4, 4), 40, np.uint8)
    pixels[number], pixels[3, 3] = 200, angle
    return pixels


def film(folder, path="{name}/{name}__{angle}.png", angles=18):
    for number, name in enumerate(NAMES):
        for angle in range(angles):
            file = folder / path.format(name=name, angle=angle)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(view(number, angle)).save(file)
    return folder


def layout(clips):
    return [(clip.y.tolist(), clip.rows.tolist()) for clip in clips]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command, and gives its exit message, its output and its progress."""

    def run(data, *arguments, text=TEXT):
        (tmp_path / "net.dpc").write_text(text)
        words = ["diffpc", "stream", tmp_path / "net.dpc", "--data", data, *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        with pytest.raises(SystemExit) as stop:
            cli.diffpc()
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if out.startswith("{") else out, err

    return run


@pytest.mark.parametrize(
    "path",
    [
        f"{outer}{inner}__{{angle}}.png"
        for outer in ("", "zip/")
        for inner in ("{name}", "{name}/a")
    ],
)
def test_images_come_in_natural_order_and_the_last_ninth_is_held_out(tmp_path, path):
    clips = read_clips(film(tmp_path, path), Untrained(NETWORK)).holding_out(None)
    assert clips.vocabulary.classes == NAMES
    for part, angles in (clips.train, range(16)), (clips.test, (16, 17)):
        for number, clip in enumerate(part):
            assert [clip.frame(k)[3, 3] for k in range(len(clip))] == list(angles)
            assert set(clip.y) == {number}


def test_each_folder_of_a_class_is_a_clip_and_a_test_folder_is_the_test_part(tmp_path):
    for path in (
        "train/{name}/a/{angle}.png",
        "train/{name}/b/{angle}.png",
        "test/{name}/{angle}.png",
    ):
        film(tmp_path, path, 2)
    clips = read_clips(tmp_path, Untrained(NETWORK)).holding_out(None)
    assert [clip.y[0] for clip in clips.train] == [0, 0, 1, 1, 2, 2, 3, 3]
    assert [len(clip) for clip in clips.test] == [2] * 4


def test_sequence_numbers_cut_arrays_into_clips(tmp_path):
    x, y = np.zeros((5, 4, 4)), np.array([1, 1, -1, 2, 1])
    arrays = {"x_train": x, "y_train": y, "x_test": x[:2], "y_test": y[:2]}
    arrays |= {"sequence_train": [7, 7, 7, 3, 7], "sequence_test": [0, 1]}
    np.savez(tmp_path / "all.npz", **arrays)
    (tmp_path / "loose").mkdir()
    for name, array in arrays.items():
        np.save(tmp_path / "loose" / name, array)
    for source in "all.npz", "loose":
        clips = read_clips(tmp_path / source, Untrained(NETWORK))
        assert layout(clips.train) == [([1, 1, -1, 1], [0, 1, 2, 4]), ([2], [3])]
        assert layout(clips.test) == [([1], [0]), ([1], [1])]
        assert clips.train[0].label(2) is None


def test_clips_also_end_with_a_shard_a_class_or_a_row_of_recordings(tmp_path):
    x = np.zeros((2, 4, 4))
    (tmp_path / "shards").mkdir()
    for shard in range(2):
        np.savez(tmp_path / "shards" / f"train-{shard}.npz", x=x, y=[0, 0], sequence=[0, 0])
    np.savez(tmp_path / "classes.npz", x=[*x, *x], y=[0, 0, 1, 1])
    np.savez(tmp_path / "recordings.npz", x=[x, x], y=[0, 1])
    for source in "shards", "classes.npz", "recordings.npz":
        clips = read_clips(tmp_path / source, Untrained(NETWORK)).train
        assert [clip.rows.tolist() for clip in clips] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("options", [(), ("--target", "float", "--rule", "backprop")])
def test_it_learns_reports_and_saves(run, tmp_path, options):
    data, saved = film(tmp_path / "data"), tmp_path / "m.safetensors"
    code, report, _ = run(data, "--json", "-o", saved, *options)
    assert (code, report["test_accuracy"], report["test_samples"]) == (0, 1, 8)
    assert (report["frames"], report["steps_per_frame"]) == (6 * 4 * 16, 0 if options else 4)
    assert (report["spikes_per_frame"]["error"] > 0) != bool(options)
    assert report["weight_updates_per_frame"] > 0
    assert 0 < report["latency_ms"]["mean"] <= report["latency_ms"]["max"]
    model = dpc.load(saved, report["target"])
    assert model.classes == NAMES
    held_out = [view(number, angle) for number in range(4) for angle in (16, 17)]
    score = model.evaluate(held_out, np.arange(4).repeat(2))
    assert score.loss == pytest.approx(report["test_loss"])

    again = run(data, "--json", "--weights", saved, "--epochs", 1, "--set", "learn.lr=1e-9")[1]
    assert (again["online_accuracy"], len(again["epochs"])) == (1, 1)


def test_the_seed_decides_the_run(run, tmp_path):
    data = film(tmp_path / "data", angles=9)
    losses = [run(data, "--json", "--epochs", 1, "--seed", s)[1]["test_loss"] for s in (1, 1, 2)]
    assert losses[0] == losses[1] != losses[2]


def test_tasks_show_forgetting(run, tmp_path):
    data = film(tmp_path / "data")
    report = run(data, "--json", "--tasks", 2, "--epochs", 12)[1]
    (first, unseen), (later, second) = report["task_accuracy"]
    assert (first, unseen, second) == (1, 0, 1)
    assert report["forgetting"] == first - later > 0
    assert "after task 2" in run(data, "--tasks", 2, "--epochs", 1)[1]


def test_binned_events_are_learnt(run, tmp_path):
    y = np.arange(8).repeat(9) % 4
    rates = 0.1 + 3 * (np.arange(4) == y[:, None])[:, None, :, None] * np.ones((1, 2, 1, 4))
    counts = np.random.default_rng(0).poisson(rates).clip(0, 8)
    text = TEXT.replace("[4, 4]", "[2, 4, 4] in [0, 8]") + "prepare standardize"
    for name, dtype in ("counts", np.int16), ("bytes", np.uint8):
        np.savez(tmp_path / name, x=counts.astype(dtype), y=y, sequence=np.arange(8).repeat(9))
        for each in text, TEXT.replace("[4, 4]", "[2, 4, 4]"):
            report = run(tmp_path / f"{name}.npz", "--json", "--set", "learn.lr=0.01", text=each)[1]
            assert report["test_accuracy"] == 1


def test_an_unreadable_frame_is_named_and_the_rest_are_learnt(run, tmp_path):
    data, saved = film(tmp_path / "data"), tmp_path / "m.safetensors"
    bad = [data / "obj2" / "obj2__5.png", data / "obj3" / "obj3__17.png"]
    bad[0].write_bytes(bad[0].read_bytes()[:45])
    bad[1].write_bytes(b"junk")
    Image.new("RGB", (5, 4)).save(data / "obj1" / "obj1__3.png")  # this one is only resized
    code, report, progress = run(data, "--json", "-o", saved)
    assert "obj2__5.png" in code
    assert report["skipped"] == list(map(str, bad))
    assert [progress.count(str(path)) for path in bad] == [1, 1]
    assert (report["test_accuracy"], report["test_samples"]) == (1, 7)
    assert dpc.load(saved).predict([view(2, 0)]).argmax() == 2


def test_many_unreadable_frames_stop_the_run_and_what_was_learnt_is_saved(run, tmp_path):
    data, saved = film(tmp_path / "data"), tmp_path / "m.safetensors"
    for path in (data / "obj2").iterdir():
        path.write_bytes(b"")
    dpc.compile(TEXT).save(saved)
    finished = saved.read_bytes()
    code, _, progress = run(data, "--no-shuffle", "-o", saved)
    assert "obj2__9.png" in code
    assert f"--weights {checkpoint_path(saved)}" in progress
    assert dpc.load(checkpoint_path(saved)).predict([view(0, 0)])[0, 0] > 0.8
    assert saved.read_bytes() == finished


@pytest.fixture
def press(monkeypatch):
    """Press Ctrl-C during this frame. It gives the weights after each frame that is learnt."""
    step, handler = Stream.learn, signal.signal(signal.SIGINT, signal.default_int_handler)

    def arm(frame):
        calls, learnt = count(1), []

        def pressing(stream, *arguments):
            if next(calls) == frame:
                signal.raise_signal(signal.SIGINT)
            outputs = step(stream, *arguments)
            learnt.append(stream._model.setup.parameters["y.weight"].copy())
            return outputs

        monkeypatch.setattr(Stream, "learn", pressing)
        return learnt

    yield arm
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    ("frame", "tasks"), [(3, 1), (32, 1), (35, 1), (63, 1), (32, 2), (33, 2), (63, 2)]
)
def test_ctrl_c_keeps_the_finished_model_and_every_frame_learnt(run, tmp_path, press, frame, tasks):
    data, saved = film(tmp_path / "data", angles=9), tmp_path / "m.safetensors"
    options = "-o", saved, "--epochs", 2, *(("--tasks", tasks) if tasks > 1 else ())  # 64 frames
    dpc.compile(TEXT).save(saved)
    finished, checkpoint, learnt = saved.read_bytes(), checkpoint_path(saved), press(frame)
    code, _, progress = run(data, *options)
    assert (code, len(learnt), saved.read_bytes()) == (130, frame, finished)
    assert f"--weights {checkpoint}" in progress
    np.testing.assert_equal(dpc.load(checkpoint).setup.parameters["y.weight"], learnt[-1])
    assert not run(data, *options, "--weights", checkpoint)[0]
    assert saved.read_bytes() != finished
    assert not checkpoint.exists()


def test_checkpoints_do_not_change_what_is_learnt(run, tmp_path):
    data, options = film(tmp_path / "data", angles=9), ("--json", "--epochs", 2, "--tasks", 2)
    saving = run(data, *options, "-o", tmp_path / "m.safetensors")[1]
    assert saving["test_loss"] == run(data, *options)[1]["test_loss"]


def test_a_finished_model_under_the_checkpoints_name_is_kept(run, tmp_path):
    dpc.compile(TEXT).save(tmp_path / "m.checkpoint.safetensors")
    assert "is a finished model" in run("unread", "-o", tmp_path / "m.safetensors")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--hold-out", 9), "hold out fewer"),
        (("--tasks", 5), "4 classes cannot make 5 tasks"),
        (("--tasks", 2, "--hold-out", 0), "hold some out"),
        (("--set", "y.units=3"), "4 named classes"),
        (("--data", "missing"), "no such file"),
        (("--data", "short.npz"), "2 frames but 1 sequence numbers"),
        (("--data", "wide.npz"), "takes [N, 4, 4]"),
        (("--data", "short.npz", "-o", "short.npz"), "is not a model"),
        (("--data", "unread", "-o", "short.npz/m.safetensors"), "cannot write short.npz/m."),
    ],
)
def test_a_mistake_is_named(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    np.savez("short.npz", x=np.zeros((2, 4, 4)), y=[0, 1], sequence=[0])
    np.savez("wide.npz", x=np.zeros((2, 5, 4)), y=[0, 1])
    code, _, progress = run(film(tmp_path / "data", angles=9), *arguments)
    assert message in code + progress


def test_a_table_is_matched_to_the_model_by_its_column_names(run, tmp_path):
    text = "input x: 2\noutput y = dense(x, 2)\nlearn sgd(lr=0.1, epochs=1)"
    (tmp_path / "ab.csv").write_text("a,b,kind\n" + "1,0,0\n" * 9 + "0,0.5,1\n" * 9)
    (tmp_path / "ba.csv").write_text("b,a,kind\n" + "0,1,0\n" * 9 + "0.5,0,1\n" * 9)

    def learn(table, name, *more):
        path = tmp_path / f"{name}.safetensors"
        assert not run(tmp_path / table, "--label", "kind", "-o", path, *more, text=text)[0]
        return dpc.load(path)

    assert learn("ab.csv", "first").columns == ("a", "b")
    start = "--weights", tmp_path / "first.safetensors"
    same, swapped = learn("ab.csv", "same", *start), learn("ba.csv", "swapped", *start)
    assert swapped.columns == ("a", "b")
    np.testing.assert_equal(swapped.weights, same.weights)


def test_a_class_named_by_a_number_is_that_output(tmp_path):
    for name in "13":
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.fromarray(view(0, 0)).save(tmp_path / "images" / name / "0.png")
    np.savez(tmp_path / "a.npz", x=np.zeros((3, 4, 4)), y=[0, 1, -1], classes=["1", "3"])
    for source, labels in ("images", [1, 3]), ("a.npz", [1, 3, -1]):
        clips = read_clips(tmp_path / source, Untrained(NETWORK))
        assert [clip.y[0] for clip in clips.train] == labels
        assert clips.vocabulary.classes == ("0", "1", "2", "3")


def test_images_have_no_label_column(run, tmp_path):
    assert "this is no table" in run(film(tmp_path / "data", angles=2), "--label", "kind")[0]


def test_a_tolerance_saves_updates_and_steps(run, tmp_path):
    data = film(tmp_path / "data")
    options = "--json", "--set", "infer.carry=none", "--tolerance"
    every, some = (run(data, *options, x)[1] for x in (0, 0.5))
    assert 0 < some["frames_learnt"] < every["frames_learnt"] / 2
    assert every["frames_learnt"] == every["frames"] == some["frames"]
    assert some["weight_updates_per_frame"] < every["weight_updates_per_frame"] / 2
    assert some["steps_per_frame"] == 4 * some["frames_learnt"] / some["frames"]
    assert some["test_accuracy"] == 1
    assert "learnt from 0 of 64 frames" in run(data, "--tolerance", 9, "--epochs", 1)[1]
