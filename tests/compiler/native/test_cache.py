import ast
import importlib
import os
import py_compile
import re
import subprocess
import sys
from pathlib import Path

import pytest

import diffpc_compiler
from diffpc_compiler import DiffPCError
from diffpc_compiler.native import kernel

KERNEL = """
import numpy as np
from amount import AMOUNT
from diffpc_compiler.native.kernel import Kernel
from diffpc_compiler.native.structs import Pointer, Struct
from diffpc_compiler.native.threads import Step

class Cell(Struct):
    value: Pointer[np.int64]

@Kernel
def add(cell, start, stop, tick, thread):
    cell.value[0] += AMOUNT

value = np.zeros(1, np.int64)
step = Step(add, Cell(value=value))
step.call(0, 1, 0, 0)
print(value[0])
"""


@pytest.fixture
def cache(tmp_path):
    (tmp_path / "tiny.py").write_text(KERNEL)
    (tmp_path / "amount.py").write_text("AMOUNT = 3\n")
    return tmp_path / "cache"


def run(cache, processes=1, script="import tiny"):
    """What the kernel gives in each of several processes that start together."""
    command, env = [sys.executable, "-B", "-c", script], {"DIFFPC_CACHE": str(cache)}
    started = [
        subprocess.Popen(command, cwd=cache.parent, env=os.environ | env, stdout=subprocess.PIPE)
        for _ in range(processes)
    ]
    return [int(process.communicate()[0]) for process in started]


def test_processes_share_one_entry_and_later_ones_reuse_it(cache):
    assert run(cache, processes=2) == [3, 3]
    (entry,) = cache.iterdir()
    written = entry.stat()
    assert run(cache) == [3]
    assert (entry.stat().st_ino, entry.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


def test_a_damaged_entry_is_compiled_again(cache):
    run(cache)
    (entry,) = cache.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:200] + bytes(len(whole) - 200)):
        entry.write_bytes(damaged)
        assert run(cache) == [3]
        assert entry.read_bytes() != damaged


def test_a_cache_that_cannot_be_written_does_no_harm(cache):
    cache.write_text("a file, which stops even root")
    assert run(cache) == [3]
    assert cache.read_text() == "a file, which stops even root"


def test_editing_an_imported_module_changes_the_key(cache):
    assert run(cache) == [3]
    cache.with_name("amount.py").write_text("AMOUNT = 4\n")
    assert run(cache) == [4]
    assert len(list(cache.iterdir())) == 2


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def kernel_with(imports):
    return KERNEL.replace("from amount import AMOUNT", imports)


@pytest.mark.parametrize(
    ("files", "script"),
    [
        ({"tiny.py": kernel_with("import pkg\nAMOUNT = pkg.AMOUNT")}, "import tiny"),
        ({"pkg/tiny.py": kernel_with("from . import AMOUNT")}, "import pkg.tiny"),
        (
            {"generated.txt": kernel_with("if True:\n    from pkg import AMOUNT")},
            "from diffpc_compiler.backend import load_module as m; m(open('generated.txt').read())",
        ),
    ],
    ids=["plain", "emitted", "generated"],
)
def test_stale_code_does_not_run_behind_a_package_that_exports_a_name(cache, files, script):
    write(cache.parent, files | {"pkg/__init__.py": "from .amount import AMOUNT\n"})
    for amount in (3, 4):
        write(cache.parent, {"pkg/amount.py": f"AMOUNT = {amount}\n"})
        assert run(cache, script=script) == [amount]


@pytest.fixture
def key(tmp_path, monkeypatch):
    """Imports a module of `tmp_path` as a new process would, and gives its kernel's key."""

    def forget():
        for name in [n for n in sys.modules if n.partition(".")[0] in ("pkg", "lone", "library")]:
            del sys.modules[name]
        for cached in ("_source", "_named", "_find", "_imports_digest", "_installation"):
            getattr(kernel, cached).cache_clear()
        importlib.invalidate_caches()

    def of(name="pkg.inner.user", make=kernel.Kernel, first=()):
        forget()
        *_, module = map(importlib.import_module, (*first, name))
        return make(module.work)._sources

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    modules = ["lone", "pkg/__init__", "pkg/a", "pkg/b", "pkg/space/deep/c", "pkg/inner/__init__"]
    write(tmp_path, {f"{name}.py": "X = 1\n" for name in modules})
    write(tmp_path, {"pkg/exports/__init__.py": "from ..a import X\n", "pkg/empty/__init__.py": ""})
    write(tmp_path, {"pkg/starred/__init__.py": "__all__ = ['d']\n", "pkg/starred/d.py": ""})
    yield of
    forget()


def use(folder, imports):
    write(folder, {"pkg/inner/user.py": f"{imports}\ndef work(): pass\n"})


@pytest.mark.parametrize("make", [kernel.Kernel, kernel.Kernel.alone], ids=["whole", "alone"])
@pytest.mark.parametrize(
    ("imports", "edited"),
    [
        ("import lone", "lone"),
        ("import os, lone as other", "lone"),
        ("import pkg.a", "pkg/a"),
        ("import pkg.a", "pkg/__init__"),
        ("import pkg.space.deep.c as c", "pkg/space/deep/c"),
        ("from pkg import a", "pkg/a"),
        ("from pkg import X, b as c, a as d", "pkg/a"),
        ("from pkg import (  # b (and more)\n    b,\n    a,\n)", "pkg/a"),
        ("from pkg \\\n    import \\\n    b, \\\n    a", "pkg/a"),
        ("from pkg import (\r\n    b,\r\n    a,\r\n)\r", "pkg/a"),
        ("\ufeffimport lone", "lone"),
        ("from pkg import empty", "pkg/empty/__init__"),
        ("from pkg.exports import X", "pkg/a"),
        ("from pkg import exports", "pkg/a"),
        ("from pkg.exports import *", "pkg/a"),
        ("from pkg.starred import *", "pkg/starred/d"),
        ("from . import X", "pkg/inner/__init__"),
        ("from .. import a", "pkg/a"),
        ("from..import(a)", "pkg/a"),
        ("from ..exports import X", "pkg/a"),
        ("if True:\n    from lone import X", "lone"),
        ("if True: import lone", "lone"),
        ("import os; import lone", "lone"),
        ("try:\n\timport no_such_module\nexcept ImportError:\n\timport lone", "lone"),
        ("def later():\n    from pkg.exports import X", "pkg/a"),
        ("def later():\n    from pkg.space.deep import c", "pkg/space/deep/c"),
        (
            '"""from:\nfrom .... import it\nimport (this. ...\nimport .\n"""\nimport lone',
            "lone",
        ),
    ],
)
def test_every_form_of_import_is_followed(key, tmp_path, imports, edited, make):
    use(tmp_path, imports)
    before = key(make=make)
    assert key(make=make) == before
    write(tmp_path, {f"{edited}.py": "X = 2\n"})
    assert key(make=make) != before


def test_a_module_that_is_not_imported_is_no_part_of_the_key(key, tmp_path):
    use(tmp_path, "from pkg import a")
    before = key()
    write(tmp_path, {"pkg/b.py": "X = 2\n"})
    assert key() == before


def test_a_lazy_import_is_not_run_and_gives_one_key_before_and_after(key, tmp_path):
    use(tmp_path, "def later():\n    import pkg.exports, pkg.space.deep.c")
    before = key()
    assert "pkg.exports" not in sys.modules
    assert key(first=["pkg.exports", "pkg.space.deep.c"]) == before


def test_installing_a_library_again_changes_the_key(key, tmp_path, monkeypatch):
    write(tmp_path, {"site-packages/library/__init__.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    use(tmp_path, "import library")
    before = key()
    os.utime(tmp_path / "site-packages/library/__init__.py", (1, 1))
    assert key() != before


def test_a_module_with_no_source_is_refused(key, tmp_path):
    py_compile.compile(tmp_path / "lone.py", tmp_path / "lone.pyc")
    (tmp_path / "lone.py").unlink()
    use(tmp_path, "import lone")
    with pytest.raises(DiffPCError, match="the source of lone is needed"):
        key()


def test_the_pattern_finds_every_import_of_ours_that_python_s_parser_does():
    for path in Path(diffpc_compiler.__file__).parent.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        lines = text.splitlines()
        found = {"".join("".join(each).split()) for each in kernel._IMPORT.findall(f"\n{text}")}
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                statement = "".join(lines[node.lineno - 1 : node.end_lineno]).partition("#")[0]
                written = re.sub(r"\b(from|import)\b|\s", "", statement)
                assert written in found, path
