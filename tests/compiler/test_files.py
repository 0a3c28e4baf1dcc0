import errno
import os
import stat

import pytest

from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.support import files
from diffpc_compiler.support.files import MANIFEST, write_atomically, write_folder


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_new_file_has_ordinary_permissions_and_a_replaced_one_keeps_its_own(tmp_path):
    plain, model = tmp_path / "plain", tmp_path / "new" / "model"
    plain.write_bytes(b"")
    write_atomically(model, b"one")
    assert model.stat().st_mode == plain.stat().st_mode
    model.chmod(0o600)
    write_atomically(model, b"two")
    assert (model.read_bytes(), stat.S_IMODE(model.stat().st_mode)) == (b"two", 0o600)


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(tmp_path / "model", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(DiffPCError, match=r"cannot write .*model: No space left"):
        write_atomically(tmp_path / "model", b"new")
    assert contents(tmp_path) == {"model": b"old"}


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "latest").symlink_to("model")
    write_atomically(tmp_path / "latest", b"new")
    assert (tmp_path / "model").read_bytes() == b"new"


def test_a_folder_is_not_a_file(tmp_path):
    with pytest.raises(DiffPCError, match="it is a folder"):
        write_atomically(tmp_path, b"")


def test_a_folder_is_updated_around_the_users_files(tmp_path):
    write_folder(tmp_path, {"a.py": b"1", "sub/stale.py": b"1", "edited.py": b"1"})
    (tmp_path / "notes").write_bytes(b"mine")
    (tmp_path / "edited.py").write_bytes(b"mine")
    write_folder(tmp_path, {"a.py": b"2"})
    assert contents(tmp_path) == {"a.py": b"2", "notes": b"mine", "edited.py": b"mine"}


@pytest.mark.parametrize(
    ("mine", "generated", "message"),
    [
        ("b.py", "b.py", r"b.py \(edited\)"),
        ("c.py", "c.py", r"c.py \(not ours\)"),
        ("sub", "sub/c.py", r"sub/c.py \(not ours\)"),
        (MANIFEST, "b.py", r"b.py \(not ours\)"),
    ],
)
def test_a_conflict_changes_nothing(tmp_path, mine, generated, message):
    write_folder(tmp_path, {"a.py": b"1", "b.py": b"1"})
    (tmp_path / mine).write_bytes(b"mine")
    before = contents(tmp_path)
    with pytest.raises(DiffPCError, match=message):
        write_folder(tmp_path, {"a.py": b"2", generated: b"2"})
    assert contents(tmp_path) == before


def test_an_interrupted_update_can_be_run_again(tmp_path, monkeypatch):
    def interrupt(path, data):
        if path.name == "b.py":
            raise KeyboardInterrupt
        write_atomically(path, data)

    write_folder(tmp_path, {"a.py": b"1", "b.py": b"1"})
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_atomically", interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_folder(tmp_path, {"a.py": b"2", "b.py": b"2"})
    write_folder(tmp_path, {"a.py": b"3", "b.py": b"3"})
    assert contents(tmp_path) == {"a.py": b"3", "b.py": b"3"}


def test_a_manifest_cannot_claim_files_outside_its_folder(tmp_path):
    write_folder(tmp_path / "out", {"a.py": b"1"})
    (tmp_path / "a.py").write_bytes(b"1")
    manifest = tmp_path / "out" / MANIFEST
    manifest.write_text(manifest.read_text().replace("a.py", "../a.py"))
    write_folder(tmp_path / "out", {})
    assert (tmp_path / "a.py").exists()
