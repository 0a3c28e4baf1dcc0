"""`run`, which types a command in an empty folder."""

import sys

import pytest

from diffpc_compiler import cli


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def command(*arguments, main=cli.diffpc):
        monkeypatch.setattr(sys, "argv", ["diffpc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, err + code) if isinstance(code, str) else (code, out, err)

    return command
