"""The commands work where output is not UTF-8, as in a pipe on Windows."""

import io
import os
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import diffpc_compiler as dpc
from diffpc_compiler import cli
from diffpc_compiler.cli import commands
from diffpc_compiler.support.console import spell_out_symbols

NETWORK = """
input  image: [8, 8]  # γ
layer  hidden = relu(dense(image, 8))
output label = dense(hidden, 10)
"""
MODULES = pkgutil.iter_modules(commands.__path__)
COMMANDS = [
    name for m in MODULES for name in import_module(f"{commands.__name__}.{m.name}").COMMANDS
]


@pytest.fixture
def encode_output(monkeypatch):
    """Give standard output this encoding. It returns a function that reads what was printed."""

    def use(encoding):
        monkeypatch.setattr(
            sys, "stdout", io.TextIOWrapper(raw := io.BytesIO(), encoding, write_through=True)
        )
        return lambda: raw.getvalue().decode(encoding)

    return use


@pytest.mark.parametrize(
    ("encoding", "printed"),
    [
        ("utf-8", "Δx ≤ γ·φ′ ± é 猫 \\udcff"),
        ("cp1252", "Deltax <= gamma·phi' ± é \\u732b \\udcff"),
        ("ascii", "Deltax <= gamma*phi' +/- \\xe9 \\u732b \\udcff"),
    ],
)
def test_only_what_the_encoding_lacks_is_spelt_out(encode_output, encoding, printed):
    read = encode_output(encoding)
    spell_out_symbols()
    print("Δx ≤ γ·φ′ ± é 猫 \udcff", end="")
    assert read() == printed


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
@pytest.mark.parametrize(
    "words",
    [
        "--help",
        *(f"{name} --help" for name in COMMANDS),
        "check γ.dpc",
        "explain γ.dpc",
        "verify γ.dpc --data digits --target reference",
    ],
)
def test_a_command_prints_in_any_encoding(encode_output, encoding, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("γ.dpc").write_text(NETWORK, "utf-8")
    monkeypatch.setattr(sys, "argv", ["diffpc", *words.split()])
    read = encode_output(encoding)
    with pytest.raises(SystemExit) as stop:
        cli.diffpc()
    assert not stop.value.code
    assert read().strip()
    assert "\\u" not in read()


def test_so_does_an_emitted_package(tmp_path):
    dpc.compile(NETWORK).emit(tmp_path / "out")
    script = (tmp_path / "out" / "run.py").rename(tmp_path / "out" / "γ.py")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, script, "--help"], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"gamma.py" in done.stdout
