"""`diffpc infer`, and the report's pictures."""

import base64
import io
import json
import re

import numpy as np
import pytest
from PIL import Image

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.network import Layer
from diffpc_compiler.report.pictures import HIDDEN, without_half

NETWORK = """
latent code: [16]
layer  h = relu(dense(code, 48))
output image = dense(h, 64)
output label = softmax(dense(h, 10))
learn adamw(epochs=10)
"""
FLOAT = "--target", "float"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, data = dpc.compile(NETWORK, "float"), load("digits").train
    model.fit(None, {"image": data.x, "label": data.y})
    model.save(path := tmp_path_factory.mktemp("model") / "m.safetensors")
    return path


@pytest.fixture
def infer(run, saved):
    return lambda *arguments: run("infer", saved, "--cycles", 60, *FLOAT, *arguments)


@pytest.mark.parametrize(
    "ends",
    [
        "output image = dense(code, 64)",
        "output label = dense(code, 10)\noutput image = dense(code, 64)",
        "input label: 10\noutput image = dense(code, 64) + dense(label, 64)",
    ],
)
def test_train_gives_pictures_and_labels_to_the_layers_that_they_fit(run, tmp_path, ends):
    (tmp_path / "net.dpc").write_text(f"latent code: 8\n{ends}\nlearn adamw(lr=0.02, epochs=5)")
    status, out, err = run("train", "net.dpc", "--data", "digits", "--json", *FLOAT)
    assert status == 0, err
    assert json.loads(out)["test_loss"] < 2  # the mean picture has 2.35


def test_it_scores_what_it_infers_as_the_api_does(infer, saved, tmp_path):
    status, out, err = infer("--data", "digits", "--hide", "bottom", "-o", "run.npz", "--json")
    assert status == 0, err
    x, top = load("digits").test.x.reshape(-1, 64), np.arange(64) < 32
    run = dpc.load(saved, "float").infer({"image": x}, known={"image": top}, cycles=60)
    with np.load(tmp_path / "run.npz") as arrays:
        assert np.array_equal(arrays["image.state"], run.states["image"])
        assert np.array_equal(arrays["energy"], run.energy)
    figures = json.loads(out)["layers"]
    assert figures["image"]["inferred_error"] == pytest.approx(
        np.square(run.states["image"] - x)[:, ~top].mean()
    )
    assert figures["label"]["accuracy"] > 0.5
    np.save("mask.npy", top)
    assert infer("--data", "digits", "--known", "mask.npy", "--json")[1] == out


def test_it_draws_before_and_after(infer, tmp_path):
    assert infer("--data", "digits", "--hide", "left", "--samples", 5, "-o", "a.png")[0] == 0
    pixels = np.asarray(Image.open(tmp_path / "a.png"))
    assert pixels.shape == (3 * 58, 5 * 58, 3)
    assert (pixels[1:57, 1:29] == HIDDEN).all()
    assert not (pixels[58:] == HIDDEN).all(axis=2).any()
    out = infer("--data", "digits", "--noise", 0.3, "--samples", 5)[1]
    assert re.search(r"before:(?s:.*)after:(?s:.*)original:", out)
    given, predicted = map(float, re.findall(r"image: mean square error (\S+)", out))
    assert predicted < given / 2


def test_with_no_data_it_draws_each_class(infer, tmp_path):
    assert infer("--clamp", "label", "-o", "a.png")[0] == 0
    assert Image.open(tmp_path / "a.png").size == (10 * 58, 58)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give --data"),
        (("--clamp", "lable"), "Did you mean 'label'"),
        (("--data", "digits", "--hide", "middle"), "--hide takes"),
        (("--data", "digits", "--known", "none.npy"), "none.npy"),
        (("--data", "digits", "-o", "a.txt"), "must end in"),
        (("--data", "digits", "-o", "mine.png"), "exists"),
    ],
)
def test_mistakes_are_named(infer, tmp_path, arguments, message):
    (tmp_path / "mine.png").write_text("mine")
    status, _, err = infer(*arguments)
    assert status == 1
    assert message in err
    assert (tmp_path / "mine.png").read_text() == "mine"


def test_the_report_draws_halves_noise_and_classes(run, saved, tmp_path):
    assert run("report", saved, "--data", "digits", *FLOAT)[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "cannot be shown" not in page
    found = re.findall(r'src="data:image/png;base64,([^"]+)"', page)
    sizes = [Image.open(io.BytesIO(base64.b64decode(each))).size for each in found]
    assert sizes == [(12 * 58, 3 * 58), (12 * 58, 2 * 58), (10 * 58, 58)]


@pytest.mark.parametrize(
    ("shape", "rows", "columns"),
    [((6, 8), 0, 1), ((1, 6, 8), 1, 2), ((3, 6, 8), 1, 2), ((6, 8, 3), 0, 1)],
)
def test_halves_follow_the_picture_s_axes(shape, rows, columns):
    layer, places = Layer("a", "output", shape), np.indices(shape)
    assert np.array_equal(without_half(layer, "bottom"), places[rows] < 3)
    assert np.array_equal(without_half(layer, "left"), places[columns] >= 4)
