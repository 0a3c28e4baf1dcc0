import hashlib
import re
import threading
import zlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from diffpc_compiler.data import load
from diffpc_compiler.data.downloads import DOWNLOADS, Download
from diffpc_compiler.errors import DataError


def test_digits():
    data = load("digits")
    assert (data.train.x.shape, data.test.x.shape) == ((1438, 8, 8), (359, 8, 8))
    assert (data.train.x.dtype, data.train.x.max()) == (np.float32, 1)
    assert (data.train.x[0, 0] * 16).tolist() == [0, 0, 5, 13, 9, 1, 0, 0]
    assert data.train.y[:5].tolist() == [0, 1, 4, 5, 6]
    assert np.bincount(data.test.y).tolist() == [36, 36, 35, 37, 36, 36, 36, 36, 35, 36]
    assert zlib.crc32(data.test.x.astype("<f4").tobytes()) == 3388777969


def test_a_path_wins_over_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "digits").mkdir()
    np.save("digits/x.npy", [[7]])
    assert load("digits").train.x.tolist() == [[7]]


def test_a_misspelt_name_gets_a_suggestion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match="did you mean 'cifar-10'"):
        load("CIFAR10")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a local server that stands in for MNIST's."""
    folder = tmp_path / "served"
    folder.mkdir()
    (folder / "train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x02\0\0\0\x01\0\0\0\x02\x05\x06")
    (folder / "train-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x01\x03")
    checksums = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in folder.iterdir()}
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setitem(DOWNLOADS, "mnist", Download(url, checksums))
        monkeypatch.setenv("DIFFPC_DATA_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield folder
        server.shutdown()


def test_a_download_is_cached_and_repaired(served, tmp_path):
    assert load("mnist").train.x.tolist() == [[5, 6]]
    (served / "train-images-idx3-ubyte").unlink()
    (tmp_path / "cache/mnist/train-labels-idx1-ubyte").write_bytes(b"damaged")
    samples = load("mnist").train
    assert (samples.x.tolist(), samples.y.tolist()) == ([[5, 6]], [3])


def test_a_wrong_checksum_is_refused_and_not_kept(served, tmp_path):
    (served / "train-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x01\x04")
    with pytest.raises(DataError, match=r"cannot download .*does not match"):
        load("mnist")
    assert not list(tmp_path.glob("cache/**/train-labels*"))


def test_a_failed_download_names_its_address(served):
    (served / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(DataError, match=r"cannot download http://127.*labels.*404"):
        load("mnist")


def test_a_download_shows_progress_on_stderr_and_a_cached_file_none(served, capsys):
    load("mnist")
    out, err = capsys.readouterr()
    assert out == ""
    assert re.search(r"train-images-idx3-ubyte .*100%.* 14/14 bytes", err)
    load("mnist")
    assert capsys.readouterr() == ("", "")
