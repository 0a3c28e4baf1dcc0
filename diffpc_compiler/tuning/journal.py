"""A study's record on disk: what it was given, and every trial that has finished."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from filelock import FileLock, Timeout

from diffpc_compiler.errors import TuneError
from diffpc_compiler.passes.spelling import respelled
from diffpc_compiler.support.files import remove_abandoned, write_atomically
from diffpc_compiler.support.schema import decode
from diffpc_compiler.tuning.trials import Trial

NAME, LOCK = "study.json", ".diffpc-study.lock"
FORMAT = "diffpc study 1"
_SIGNATURE = json.dumps({"format": FORMAT})[:-1].encode()


@dataclass(frozen=True)
class _Record:
    format: str
    recipe: dict[str, str]
    trials: list[Trial]


class Journal:
    """The finished trials, saved after each one. With no path they are kept only in memory."""

    def __init__(self, path: Path | None, recipe: dict[str, str], trials: Iterable[Trial]) -> None:
        self._path, self._recipe = path, recipe
        self._trials = {(trial.is_final, trial.number): trial for trial in trials}

    def __len__(self) -> int:
        return sum(not is_final for is_final, _ in self._trials)

    def __contains__(self, trial: Trial) -> bool:
        return (trial.is_final, trial.number) in self._trials

    def __getitem__(self, trial: Trial) -> Trial:
        """The recorded trial with the same `number` and `is_final`."""
        return self._trials[trial.is_final, trial.number]

    def add(self, trial: Trial) -> None:
        self._trials[trial.is_final, trial.number] = trial
        self.save()

    def save(self) -> None:
        if self._path:
            record = _Record(FORMAT, self._recipe, [self._trials[k] for k in sorted(self._trials)])
            write_atomically(self._path, f"{json.dumps(record, default=vars)}\n".encode())


@contextmanager
def open_journal(
    folder: Path | None, recipe: dict[str, str], *, restart: bool
) -> Iterator[Journal]:
    """The folder's journal, or a new one. No other process can open it meanwhile."""
    if folder is None:
        yield Journal(None, recipe, [])
        return
    path, lock = folder / NAME, FileLock(folder / LOCK, timeout=0)
    try:
        _make_folder(folder)
        lock.acquire()
    except Timeout:
        raise TuneError(f"another study is running in {folder}; wait, or change -o") from None
    except OSError as error:
        raise TuneError(f"cannot keep a study in {folder}: {error.strerror}") from None
    try:
        remove_abandoned(folder)
        journal = Journal(path, recipe, [] if restart else _finished(path, recipe))
        journal.save()
        yield journal
    finally:
        lock.release()


def _make_folder(folder: Path) -> None:
    """Make the folder, unless it holds something other than a study."""
    if folder.suffix == ".dpc" or folder.is_file():
        raise TuneError(f"{folder} is a file's name; give -o a folder, which will get the .dpc")
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / NAME).is_file():
        is_ours = (folder / NAME).read_bytes().startswith(_SIGNATURE)
    else:
        is_ours = all(path.name.startswith(".") for path in folder.iterdir())
    if not is_ours:
        raise TuneError(f"{folder} holds files that are not a study's; give -o a new folder")


def _finished(path: Path, recipe: dict[str, str]) -> list[Trial]:
    if not path.exists():
        return []
    try:
        record = decode(_Record, json.loads(path.read_bytes()))
        for trial in record.trials:
            if (trial.outcome.score.samples if trial.outcome else len(trial.error or "")) < 1:
                raise ValueError(f"trial {trial.number} has no result")
    except (ValueError, RecursionError) as error:
        raise TuneError(f"{path} is damaged ({error}). Begin again with --restart") from None
    for key, ours in recipe.items() if record.trials else ():
        theirs = record.recipe.get(key, "").splitlines()
        lines = map(respelled, theirs) if key == "pipeline" else theirs
        for there, here in zip_longest(lines, ours.splitlines()):
            if there != here:
                raise TuneError(
                    f"cannot resume the study in {path.parent}, whose {key} differs: it has "
                    f"{_quoted(there)} where this one has {_quoted(here)}. Give what that study "
                    "was given, choose another folder with -o, or discard it with --restart"
                )
    return record.trials


def _quoted(line: str | None) -> str:
    return f"`{line}`" if line else "nothing"
