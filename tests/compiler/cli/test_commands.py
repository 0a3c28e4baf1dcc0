"""check, compile, train, eval and predict, as a user types them."""

import csv
import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import diffpc_compiler as dpc
from diffpc_compiler import cli

DIGITS = str(Path(__file__).parents[3] / "examples/digits.dpc")


def test_the_readme_s_job_and_then_eval_and_predict(run):
    code, out, err = run("train", DIGITS, "--data", "digits", "-o", "m.safetensors", "--json")
    trained = json.loads(out)
    assert code == 0
    assert trained["test_accuracy"] >= 0.97
    assert trained["samples_per_second"] > 0
    assert trained["error_spikes_per_neuron"] == pytest.approx(
        trained["spikes_per_sample"]["label"]["error"] / 266
    )
    assert "epoch 30" in err
    for target in ("numba", "reference"):
        scored = json.loads(
            run("eval", "m.safetensors", "--data", "digits", "--target", target, "--json")[1]
        )
        assert scored["test_loss"] == trained["test_loss"]
    rows = list(csv.DictReader(run("predict", "m.safetensors", "--data", "digits")[1].splitlines()))
    run("predict", "m.safetensors", "--data", "digits", "-o", "outputs.npy")
    assert [int(row["class"]) for row in rows] == np.load("outputs.npy").argmax(axis=1).tolist()
    assert run("predict", "m.safetensors", "--data", "digits", "-o", "outputs.npy")[0] == 1


def test_class_names_come_back_as_text(run):
    Path("n.dpc").write_text("input x: 1\noutput y = dense(x, 2)\nlearn adamw(lr=0.1, epochs=40)")
    Path("d.csv").write_text("size,label\n" + "0,=small\n1,large\n" * 10)
    _, _, err = run("train", "n.dpc", "--data", "d.csv", "-o", "m.safetensors")
    assert "4 samples are held out" in err
    rows = run("predict", "m.safetensors", "--data", "d.csv")[1].splitlines()
    assert [row.split(",")[0] for row in rows[:3]] == ["class", "'=small", "large"]


def test_columns_are_matched_by_name(run):
    Path("n.dpc").write_text("input x: 2\noutput y = dense(x, 2)\nlearn adamw(lr=0.1, epochs=40)")
    Path("d.csv").write_text("a,b,label\n" + "0,1,no\n1,0,yes\n" * 10)
    Path("swapped.csv").write_text("B,A,label\n1,0,no\n0,1,yes\n")
    Path("other.csv").write_text("a,c,label\n1,0,no\n0,1,yes\n")
    run("train", "n.dpc", "--data", "d.csv", "-o", "m.safetensors")
    assert "100.00%" in run("eval", "m.safetensors", "--data", "swapped.csv")[1]
    assert "'b' differs" in run("eval", "m.safetensors", "--data", "other.csv")[2]
    assert "2 named classes" in run("train", "n.dpc", "--data", "d.csv", "--set", "y.units=1")[2]


def test_folders_named_by_class_numbers_are_those_classes(run):
    model = dpc.compile("input x: [2, 2]\noutput y = dense(x, 10)")
    model.set_weights({"y.weight": np.zeros((10, 4)), "y.bias": np.eye(10)[7]})
    model.save("m.safetensors")
    Path("images/7").mkdir(parents=True)
    Image.new("L", (2, 2)).save("images/7/a.png")
    Path("images/2").mkdir()
    Image.new("L", (2, 2)).save("images/2/b.png")
    assert "50.00%" in run("eval", "m.safetensors", "--data", "images")[1]
    found = json.loads(run("predict", "m.safetensors", "--data", "images", "--json")[1])
    assert [Path(file).name for file in found["files"]] == ["b.png", "a.png"]


def test_check_lists_the_layers_and_takes_overrides(run):
    code, out, _ = run("check", DIGITS, "--set", "hidden.units=7")
    assert code == 0
    assert "455 parameters" in out


def test_check_mentions_a_layer_s_own_gamma(run):
    command = ("check", DIGITS, "--set", "schedule.gamma=0.1")
    assert "layer hidden relaxes at gamma=0.25\n" in run(*command, "--set", "hidden.gamma=0.25")[1]
    assert "layer hidden relaxes" not in run(*command)[1]


def test_check_imports_nothing_slow():
    code = (
        "import sys; from diffpc_compiler.cli import diffpc\n"
        "try: diffpc()\n"
        "except SystemExit: print({'numpy', 'numba', 'networkx'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, "check", DIGITS], capture_output=True, text=True
    )
    assert done.stdout.endswith("ok\nset()\n")


def test_compile_prints_the_ir_after_a_pass_and_takes_a_pipeline(run):
    code, out, _ = run(DIGITS, "--print-after", "fuse-cycles", "-o", "out", main=cli.diffpc_compile)
    assert code == 0
    assert "stage relax: 5 × 6 ticks, fused" in out
    assert "fused=True" in Path("out/simulator/machine.py").read_text()
    run(
        DIGITS,
        "--passes",
        "-fuse-cycles",
        "--passes",
        "-remove-dead-units",
        "-o",
        "out",
        main=cli.diffpc_compile,
    )
    assert "fused=True" not in Path("out/simulator/machine.py").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "none.dpc"], "cannot read none.dpc"),
        (["check", "typo.dpc"], "typo.dpc:2:12"),
        (["check", DIGITS, "--set", "schedule.cylces=3"], "did you mean 'cycles'"),
        (["check", DIGITS, "--set", "hidden.units=999999999999"], "hidden.units"),
        (["check", DIGITS, "--set", "quantize.state=10"], "quantize.state is 10"),
        (["compile", DIGITS, "--target", "nunba"], "Did you mean 'numba'"),
        (["compile", DIGITS, "--target", "float"], "emits no code"),
        (["compile", DIGITS, "--print-after", "fuse"], "fuse-cycles"),
        (
            ["train", DIGITS, "--data", "digits", "--rule", "eq7"],
            "'numba' has no option 'rule'. The target 'float' has",
        ),
        (["train", DIGITS, "--data", "short"], "train-images-idx3-ubyte.gz"),
        (["train", DIGITS, "--data", "bad_test.npz"], "in the test part of bad_test.npz"),
        (["train", DIGITS, "--data", "digits", "-o", "typo.dpc"], "is not a model"),
        (["train", DIGITS, "--data", "digits", "--epochs", "0"], "--epochs"),
        (["eval", "typo.dpc", "--data", "digits"], "is a network, not a model"),
        (["check", "m.safetensors"], "is a model"),
        (["predict", "m.safetensors", "--data", "digits", "-o", "p.npz"], "must end in .csv"),
        (["compile", DIGITS, "--passes", "+broken.py:P"], "broken.py:2: SyntaxError"),
        (
            ["train", DIGITS, "--data", "digits", "--set", "image.range=[0,0.5]"],
            "outside the range",
        ),
    ],
)
def test_a_mistake_gets_a_message_and_loses_nothing(run, arguments, message):
    typo = "input x: 2\noutput y = dens(x, 2)\n"
    Path("typo.dpc").write_text(typo)
    Path("broken.py").write_text("\nclass P(:")
    Path("short").mkdir()
    header = b"\0\0\x08\x03" + b"".join(n.to_bytes(4, "big") for n in (9, 8, 8))
    Path("short/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + bytes(70)))
    Path("short/train-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x09" + bytes(9))
    x = np.zeros((4, 8, 8), np.uint8)
    np.savez("bad_test.npz", x_train=x, y_train=[0, 1, 2, 3], x_test=x, y_test=[0, 1, 2, 33])
    code, out, err = run(*arguments)
    assert code in (1, 2)
    assert out == ""
    assert message in err
    assert Path("typo.dpc").read_text() == typo


@pytest.mark.parametrize(
    ("words", "message"), [(("train", DIGITS), "Missing option"), (("check",), "Missing argument")]
)
def test_what_is_missing_from_a_command_is_named(run, words, message):
    code, _, err = run(*words)
    assert code == 2
    assert message in err
