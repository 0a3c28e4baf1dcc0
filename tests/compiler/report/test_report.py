import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.report.charts import Axis
from diffpc_compiler.report.page import SECTIONS
from diffpc_loihi2 import Loihi2Target

FIXTURE = Path(__file__).parents[2] / "fixtures" / "version_1.safetensors"
NETWORK = "input x: 4\nlayer h = relu(dense(x, 8))\noutput y = dense(h, {})\n"
X = np.random.default_rng(0).random((40, 4))


class Page(HTMLParser):
    """The words of each section, and every tag. Parsing checks that it stands alone."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.words, self.section = [], {}, "top"
        self.feed(source := path.read_text("utf-8"))
        assert not re.search(r"url\(|@import|\b(nan|inf)\b", source)

    def handle_starttag(self, tag, attributes):
        named = dict(attributes)
        assert tag not in ("script", "link", "img", "iframe")
        assert named.get("href", "#").startswith("#")
        self.tags.append((tag, named))
        self.section = named["id"] if tag == "section" else self.section

    def handle_data(self, data):
        self.words.setdefault(self.section, []).append(data)

    def text(self, section):
        return " ".join(self.words[section])

    @property
    def problems(self):
        return [named for _, named in self.tags if named.get("class") == "problem"]


@pytest.fixture
def report(tmp_path):
    def write(model, *data):
        model.report(tmp_path / "report.html", *data)
        return Page(tmp_path / "report.html")

    return write


def test_the_command_reports_on_a_convolutional_model(tmp_path):
    command = [sys.executable, "-c", "from diffpc_compiler.cli import diffpc; diffpc()", "report"]
    np.savez(tmp_path / "d.npz", x=np.random.default_rng(0).random((9, 8, 8)), y=np.arange(9))
    subprocess.run(
        [*command, FIXTURE, "--data", "d.npz", "--target", "reference"], cwd=tmp_path, check=True
    )
    page = Page(tmp_path / "report.html")
    assert (len(page.words.keys() - {"top", "loihi-2-core-map"}), page.problems) == (
        len(SECTIONS),
        [],
    )
    assert "zéro" in page.words["predictions"]
    assert "maxpool, dense + avgpool, dense" in page.words["compiled-graph"]
    assert "validation" in page.words["learning-curves"]
    assert "Nothing has run on a chip" in page.text("loihi-2-core-map")


def test_the_figures_are_the_models(report):
    model, y = dpc.compile(NETWORK.format(2), "reference"), np.arange(40) % 2
    model.set_weights({"y.weight": np.zeros((2, 8)), "y.bias": [0, 1]})
    page = report(model, X[:5], y[:5])
    assert "40.00%" in page.words["top"]
    assert page.text("predictions").endswith(
        "0 1 0 3 1 2 Commonest mistakes true predicted samples 0 1 3"
    )
    # 4 inputs and 8 hidden neurons send activity, and 10 neurons send errors, for 5 cycles.
    assert "backprop 38.4 0 32 70.4 float PC 38.4 128 160 326" in page.text("bits-sent")
    spikes = model.relax(X[:1], [0]).error_spikes["y"].sum()
    assert f"y, error: {spikes} sent" in page.text("spike-raster")


@pytest.mark.parametrize("target", ["reference", "float"])
@pytest.mark.parametrize(
    ("outputs", "data", "words"),
    [
        (3, (), "give --data"),
        (3, (X,), "give --data"),
        (1, (X, X[:, :1]), "Output 0"),
        (2, (X[:1], np.full((1, 2), 0.5)), "Output 1"),
        (300, (X, np.arange(40) * 7), "300 classes"),
    ],
)
def test_any_model_and_any_data(target, outputs, data, words, report):
    model = dpc.compile(NETWORK.format(outputs), target)
    if len(data) == 2:
        model.fit(*data, epochs=1)
    page = report(model, *data)
    assert not page.problems
    assert words in page.text("predictions")
    assert ("random inputs" in page.text("bits-sent")) == (not data)


def test_a_float_trained_model_says_that_it_was_quantised(report, tmp_path):
    dpc.compile(NETWORK.format(2), "float").fit(X, np.arange(40) % 2, save_to=tmp_path / "m")
    assert "trained in floating point" in report(dpc.load(tmp_path / "m", "reference")).text("top")


def test_names_stay_text(report):
    model = dpc.compile(NETWORK.format(3), "reference")
    model.classes = ("<script>", '"><img src=x>', "$a_1$ &amp; \udcff")
    words = report(model, X, np.arange(40) % 3).words["predictions"]
    assert {"<script>", '"><img src=x>', "$a_1$ &amp; ?"} <= set(words)


def test_a_network_that_does_not_fit_the_chip_says_why(report):
    page = report(dpc.compile(NETWORK.format(2) + "quantize weights=12", "reference"))
    assert re.search("does not fit.*12 bits", page.text("loihi-2-core-map"))
    assert len(page.problems) == 1


def test_any_target_that_places_cores_has_a_map(report):
    class Board(Loihi2Target):
        name, core_map_title, core_map_note = "board", "Board map", "Only a sketch."

    page = report(dpc.compile(NETWORK.format(2), Board()))
    assert re.search("Only a sketch.*Chip 0", page.text("board-map"))
    assert "Chip 0" in page.text("loihi-2-core-map")


def test_a_float_model_that_cannot_be_lowered_still_has_a_report(report):
    model = dpc.compile(NETWORK.format(2) + "quantize state=8", "float")
    page = report(model, X, np.arange(40) % 2)
    assert "quantize.state is 8" in page.text("formats")
    assert "Confusion matrix" in page.text("predictions")


def test_it_replaces_only_a_report(tmp_path):
    model, path = dpc.compile(NETWORK.format(2), "reference"), tmp_path / "index.html"
    model.report(path)
    model.report(path, X)
    assert "random inputs" not in path.read_text("utf-8")
    path.write_text("<!doctype html>\nmine")
    with pytest.raises(dpc.DataError, match="is not a report"):
        model.report(path)
    assert path.read_text().endswith("mine")


@pytest.mark.parametrize("ends", [(0, 0), (-3, -3), (0.5, 0.5000001), (-1e-30, 1e30), (7, 93)])
def test_an_axis_covers_its_values_with_a_few_marks(ends):
    axis = Axis.spanning(*ends)
    assert all(-1e-6 <= axis.place(end) <= 1 + 1e-6 for end in ends)
    assert 2 <= len(axis.marks) <= 8


@pytest.mark.parametrize(("target", "state"), [("reference", "i24/2^"), ("float", ">float<")])
def test_a_notebook_shows_a_summary(target, state):
    summary = dpc.load(FIXTURE, target)._repr_html_()
    assert all(part in summary for part in ("4 × 8 × 8", "After epoch 4", state))
