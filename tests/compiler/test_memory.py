"""A network that cannot fit in memory is refused before it is allocated."""

import subprocess
import sys
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.support import memory

MB = 10**6
HEAVY = "input x: 2000\nlayer h = relu(dense(x, 2500))\noutput y = dense(h, 2)"
WIDE = """
input  x: [1, 64, 64]
layer  h = relu(conv(x, 32, kernel=1))
output y = dense(avgpool(h, 8), 2)
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these limits")


@contextmanager
def refused(room, message):
    """With this much memory left, the block must be refused, and must never hold as much."""
    tracemalloc.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(memory, "available_memory", lambda: room)
            with pytest.raises(dpc.DiffPCError, match=message):
                yield
        assert tracemalloc.get_traced_memory()[1] < room
    finally:
        tracemalloc.stop()


def data(model, count):
    return np.zeros((count, *model.network.input.shape), np.uint8), np.arange(count) % 2


@pytest.mark.parametrize("target", ["numba", "reference", "float", "loihi2"])
def test_weights_that_do_not_fit(target):
    dpc.compile("input x: 2\noutput y = dense(x, 2)", target)  # imports are not counted
    with refused(10 * MB, r":2: a network of 5,007,502 weights needs .* 0.01 GB .* layer 'h'"):
        dpc.compile(HEAVY, target)


def test_a_model_file_that_does_not_fit(tmp_path):
    dpc.compile(HEAVY.replace("2000", "4000"), "float").save(tmp_path / "m.safetensors")
    with refused(90 * MB, "to run, and"):
        dpc.load(tmp_path / "m.safetensors")
    with refused(10 * MB, "m.safetensors needs about 0.04 GB of memory to be read"):
        dpc.load(tmp_path / "m.safetensors")


def test_an_optimiser_or_a_checkpoint_that_does_not_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 100 * MB)
    model = dpc.compile(HEAVY, "float")
    with pytest.raises(dpc.CompileError, match="to be saved"):
        model.fit(*data(model, 4), save_to=tmp_path / "m.safetensors")
    monkeypatch.setattr(memory, "available_memory", lambda: 50 * MB)
    with pytest.raises(dpc.CompileError, match="5,007,502 weights"):
        model.fit(*data(model, 4))
    assert not model.optimizer.steps


@pytest.mark.parametrize("target", ["numba", "float"])
@pytest.mark.parametrize("call", ["fit", "gradients"])
def test_neurons_that_do_not_fit(target, call):
    model = dpc.compile(WIDE, target)
    with refused(300 * MB, "135,170 neurons .* run 40 samples at once.* layer 'h'"):
        getattr(model, call)(*data(model, 40))


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/a/b",
            {
                "a/b/memory.max": "max",
                "a/b/memory.stat": "anon 1",
                "a/memory.max": 900,
                "a/memory.stat": "anon 200\nfile 600",
            },
        ),
        ("0::/hidden", {"memory.max": 900, "memory.stat": "anon 200"}),
        (
            "5:cpu:/x\n4:memory:/docker/1",
            {
                "memory/memory.limit_in_bytes": 900,
                "memory/memory.stat": "total_cache 600\ntotal_rss 200",
            },
        ),
    ],
)
@linux
def test_a_container_limits_it_and_cached_files_do_not(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    assert memory.available_memory() == 700


@linux
def test_the_command_refuses_under_a_real_limit(tmp_path):
    (tmp_path / "net.dpc").write_text(HEAVY.replace("2500", "240000"))
    command = (
        'ulimit -v 8000000; exec "$0" -c "from diffpc_compiler.cli import diffpc; diffpc()" "$@"'
    )
    words = ["sh", "-c", command, sys.executable, "train", tmp_path / "net.dpc", "--data", "digits"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 1
    assert "net.dpc:2: a network of 480,720,002 weights needs about 9.63 GB" in done.stderr
    assert "Traceback" not in done.stderr
