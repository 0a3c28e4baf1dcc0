"""Writing files so that a failure loses nothing and a user's own work is never overwritten."""

import hashlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from diffpc_compiler.errors import DiffPCError

MANIFEST = ".diffpc-manifest.json"
ABANDONED = 600
"""A temporary file that nobody has written to for this many seconds is of a killed save."""

Manifest = dict[str, list[str]]
"""For each file that we wrote, the hashes of what we may have left in it."""


def write_atomically(path: str | Path, data: bytes) -> None:
    """Whatever happens, `path` holds either what it held before or all of `data`."""
    with _writing(path):
        target = Path(os.path.realpath(path))  # through a link, as a plain write would go
        if target.exists() and not target.is_file():
            raise DiffPCError(f"cannot write {path}: it is a folder or a device; name a file")
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.parent / f".diffpc-{secrets.token_hex(8)}.tmp"
        try:
            with temporary.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Remove what killed saves have left. A newer file may be another process's save under way."""
    for path in folder.glob(f".diffpc-{'[0-9a-f]' * 16}.tmp"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > ABANDONED:
                path.unlink()


def write_folder(path: str | Path, files: Mapping[str, bytes]) -> None:
    """Make `files`, keyed by relative path, the generated contents of a folder.

    Only files that an earlier call wrote, and that nobody has edited since, are replaced or
    removed. If any other file is in the way, this fails before it changes anything.
    """
    folder = Path(path)
    if outside := [name for name in files if not _stays_inside(name)]:
        raise ValueError(f"{outside[0]!r} is not the name of a file inside the folder")
    with _writing(folder):
        new = {name: [_hash(data)] for name, data in files.items()}
        ours, changed = _survey(folder, new)

        # Both versions are listed while we work, so that a kill leaves nothing looking edited.
        _write_manifest(folder, {n: ours.get(n, []) + new.get(n, []) for n in {*ours, *new}})
        for name in changed:
            write_atomically(folder / name, files[name])
        for name in ours.keys() - new.keys():
            (folder / name).unlink()
        _write_manifest(folder, new)


def check_folder(path: str | Path, names: Iterable[str]) -> None:
    """Fail now, and not after long work, if `write_folder` would refuse files of these names."""
    with _writing(path):
        _survey(Path(path), {name: [] for name in names})


def _survey(folder: Path, new: Manifest) -> tuple[Manifest, list[str]]:
    """The files there that are still as we wrote them, and those of `new` that need writing."""
    old = _read_manifest(folder)
    found = {name: _hash_on_disk(folder, name) for name in {*old, *new}}
    ours = {name: [state] for name, state in found.items() if state in old.get(name, [])}
    changed = [name for name in new if [found[name]] != new[name]]
    if blocked := [name for name in changed if found[name] != _ABSENT and name not in ours]:
        listed = ", ".join(f"{n} ({'edited' if n in old else 'not ours'})" for n in blocked)
        raise DiffPCError(
            f"writing to {folder} would overwrite {listed}; "
            "move what you want to keep, delete the rest, or choose another folder"
        )
    return ours, changed


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise DiffPCError(f"cannot write {path}: {cause or error}") from error


def _stays_inside(name: str) -> bool:
    path = PureWindowsPath(name)  # it knows both kinds of slash, and drives
    return bool(path.parts) and not path.anchor and ".." not in path.parts and name != MANIFEST


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


_ABSENT = "absent"
_NOT_A_FILE = "not a file"


def _hash_on_disk(folder: Path, name: str) -> str:
    path = folder / name
    parents = [folder / parent for parent in PurePosixPath(name).parents[:-1]]
    if any(p.is_symlink() for p in [path, *parents]) or any(p.is_file() for p in parents):
        return _NOT_A_FILE
    if not path.exists():
        return _ABSENT
    return _hash(path.read_bytes()) if path.is_file() else _NOT_A_FILE


def _read_manifest(folder: Path) -> Manifest:
    """A missing or damaged manifest claims no files, which is the safe side."""
    try:
        entries = json.loads((folder / MANIFEST).read_bytes())
        return {name: list(hashes) for name, hashes in entries.items() if _stays_inside(name)}
    except (FileNotFoundError, ValueError, AttributeError, TypeError):
        return {}


def _write_manifest(folder: Path, manifest: Manifest) -> None:
    text = json.dumps(manifest, indent=2, sort_keys=True) + "\n"
    write_atomically(folder / MANIFEST, text.encode())
