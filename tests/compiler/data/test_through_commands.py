"""Every command that reads data gets it in the form that the network takes."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from diffpc_compiler import cli

NETWORK = "input x: {}\noutput y = dense({}, 2)\nlearn adamw(lr=0.05, epochs=30)\n"


@pytest.fixture
def diffpc(monkeypatch, capsys, tmp_path):
    """Runs a command that must succeed, and gives its output."""

    def succeed(line):
        monkeypatch.setattr(sys, "argv", f"diffpc {line}".split())
        with pytest.raises(SystemExit, match=r"^0$"):
            cli.diffpc()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return succeed


@pytest.fixture
def photos(diffpc):
    """Trains on images that are bright on the left or on the right, in many sizes and modes."""
    for side, name in enumerate(["left", "right"]):
        Path("photos", name).mkdir(parents=True)
        for index in range(10):
            image = Image.fromarray(np.eye(2, dtype=np.uint8)[[side]] * 250)
            mode, suffix = ("L", "png") if index else ("RGB", "jpg")
            image.resize((6 + index, 9)).convert(mode).save(f"photos/{name}/{index}.{suffix}")
    Path("n.dpc").write_text(NETWORK.format("[1, 4, 4]", "flatten(x)"))
    return json.loads(diffpc("train n.dpc --data photos -o m.safetensors --target float --json"))


def test_mixed_images_train_score_and_predict(diffpc, photos):
    model = "m.safetensors --target float --json"
    scored = json.loads(diffpc(f"eval {model} --data photos"))
    assert photos["test_accuracy"] == scored["test_accuracy"] == 1
    assert json.loads(diffpc(f"predict {model} --data photos/right/0.jpg"))["classes"] == ["right"]


@pytest.mark.parametrize(
    "line",
    [
        "verify m.safetensors --target reference",
        "report m.safetensors --target reference",
        "tune n.dpc --target float --epochs 1 --search learn.lr=0.01,0.05",
        "stream n.dpc --target reference --epochs 1",
        "export m.safetensors --format nir",
        "import m.onnx",
    ],
)
def test_other_commands_take_mixed_images(diffpc, photos, line):
    diffpc("export m.safetensors --format onnx -o m.onnx")
    diffpc(f"{line} --data photos" + " -o imported.dpc" * line.startswith("import"))


def test_kaggles_tables_train_and_predict_without_options(diffpc):
    labels = np.arange(20) % 2
    pixels = pd.DataFrame(np.eye(2, dtype=int)[labels]).add_prefix("pixel")
    Path("kaggle").mkdir()
    pd.concat([pd.Series(labels, name="label"), pixels], axis=1).to_csv(
        "kaggle/train.csv", index=False
    )
    pixels[:3].to_csv("kaggle/test.csv", index=False)
    Path("kaggle/sample_submission.csv").write_text("ImageId,Label\n1,0\n")
    Path("n.dpc").write_text(NETWORK.format(2, "x"))
    trained = json.loads(diffpc("train n.dpc --data kaggle -o m.safetensors --target float --json"))
    assert trained["test_accuracy"] == 1
    for source in "kaggle", "kaggle/test.csv":
        predicted = diffpc(f"predict m.safetensors --data {source} --target float --json")
        assert json.loads(predicted)["classes"] == [0, 1, 0]
