"""The files of a run: a checkpoint while it lasts, and the model when it ends.

The checkpoint has a file of its own, so an earlier model outlives a run that fails.
"""

import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from diffpc_compiler.backend.footprint import COPIES, MASTER, require_memory
from diffpc_compiler.errors import DataError
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.storage import model_file
from diffpc_compiler.storage.model_file import Saved
from diffpc_compiler.storage.restoring import snapshot
from diffpc_compiler.support.files import remove_abandoned

UNFINISHED_STREAM = {"stream": "unfinished"}
"""The recipe of a stream's checkpoint, which has no `progress` to tell it from a finished model."""


def checkpoint_path(output: str | Path) -> Path:
    """`model.checkpoint.safetensors` for `model.safetensors`."""
    output = Path(output)
    return output.parent / f"{output.stem}.checkpoint{output.suffix}"


def check_output(output: str | Path) -> None:
    """Fail now, and not after the training, if the model could not be saved there."""
    model_file.check_replaceable(output)
    model_file.check_replaceable(checkpoint_path(output))
    folder = next(folder for folder in Path(os.path.realpath(output)).parents if folder.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"?")
    except OSError as error:
        raise DataError(f"cannot write {output}: {error.strerror}") from None


class RunFiles:
    """The part of a `Checkpointer` that batches and streams share."""

    saved_bytes = MASTER
    """What a checkpoint holds of each weight."""

    def __init__(self, model: Learner, output: Path, recipe: dict[str, str] | None = None) -> None:
        self.model, self.recipe = model, recipe
        self.output, self.path = output, checkpoint_path(output)
        check_output(output)
        require_memory(model.network, "be saved", weight=COPIES * self.saved_bytes)
        remove_abandoned(self.path.parent)

    def start(self) -> str | None:
        """Begin afresh. Returns what the user should know, if anything."""
        if not model_file.is_model(self.path):
            return None
        try:
            saved = model_file.read(self.path)
        except DataError as error:
            raise DataError(f"{error}. Remove it to start afresh") from None
        if not saved.header.progress and saved.header.recipe != UNFINISHED_STREAM:
            raise DataError(f"{self.path} is a finished model; move it, or choose another name")
        return self._note_on(saved)

    def finish(self) -> None:
        self._write(self.output, {}, recipe=self.recipe)
        with suppress(OSError):
            self.path.unlink()

    def _note_on(self, checkpoint: Saved) -> str:
        """What becomes of the checkpoint that an earlier run has left."""
        return f"{self.path} is from another run, and will be replaced"

    def _write(self, path: Path, tensors: dict[str, NDArray[Any]], **header: Any) -> None:
        saved = snapshot(self.model)
        model_file.write(path, Saved(replace(saved.header, **header), {**saved.tensors, **tensors}))


class StreamCheckpoints(RunFiles):
    """The `Checkpointer` of a stream. It has no moments, so the weights are all that it keeps."""

    def save(self) -> str:
        self._write(self.path, {}, recipe=UNFINISHED_STREAM)
        return f"the stream, and saved {self.path}"
