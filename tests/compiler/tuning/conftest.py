"""A network that trains in a moment, and a pass that interferes with its trials."""

import os
from functools import partial
from pathlib import Path

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import load

NETWORK = """\
# Kept small.
input  image: [8, 8]
layer  hidden = relu(dense(image, 16))   # narrow
output label  = dense(hidden, 10)
schedule cyclic(n=4, cycles=4, gamma=0.2)
learn adamw(lr=0.01, batch=32, epochs=2)
"""
SABOTAGE = '''\
"""Kills its process whenever n is 6, and the first time that n is 5. Hangs on n=7 if told to."""

import os
import signal
import time
from pathlib import Path

from diffpc_compiler.passes import Pass

FOLDER = Path({folder!r})


class Sabotage(Pass):
    name = "sabotage"

    def apply(self, graph):
        n = graph.network.settings.schedule.n
        if n == 6 or (n == 5 and "5" not in (FOLDER / "killed").read_text()):
            with (FOLDER / "killed").open("a") as log:
                print(n, file=log)
            os.kill(os.getpid(), signal.SIGKILL)
        if n == 7 and (FOLDER / "hang").exists():
            (FOLDER / "hang").write_text(str(os.getpid()))
            time.sleep(600)
        if n == 8:
            raise KeyError("a bug")
        return graph
'''


@pytest.fixture(scope="session")
def digits():
    return load("digits")


@pytest.fixture
def tune(digits, tmp_path, monkeypatch):
    """`dpc.tune` on net.dpc, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    Path("net.dpc").write_text(NETWORK)
    Path("killed").touch()
    Path("sabotage.py").write_text(SABOTAGE.format(folder=os.fspath(tmp_path)))
    return partial(dpc.tune, source="net.dpc", x=digits.train.x[:400], y=digits.train.y[:400])
