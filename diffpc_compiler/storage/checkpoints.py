"""The checkpoints of `fit`, from which a run goes on to the same bits."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend import Engine, FixedPointEngine
from diffpc_compiler.backend.footprint import MASTER, MOMENTS
from diffpc_compiler.backend.local import LocalEngine
from diffpc_compiler.errors import DataError
from diffpc_compiler.formats.choose import FAMILIES
from diffpc_compiler.learning.batches import ShuffledBatches
from diffpc_compiler.learning.lanes import lane_count
from diffpc_compiler.learning.momentum import MomentumOptimizer
from diffpc_compiler.runtime import Past
from diffpc_compiler.storage import model_file
from diffpc_compiler.storage.model_file import OURS, Progress, Saved
from diffpc_compiler.storage.recipes import difference, recipe_of
from diffpc_compiler.storage.restoring import restore
from diffpc_compiler.storage.run_files import RunFiles

UNSCORED, STORED, PAST = f"{OURS}unscored", f"{OURS}stored/", f"{OURS}past/"


class Checkpoints(RunFiles):
    """The `Checkpointer` of one call of `fit`."""

    recipe: dict[str, str]
    saved_bytes = MASTER + MOMENTS

    def __init__(self, run: ShuffledBatches, output: Path) -> None:
        super().__init__(run.learner, output, recipe_of(run))
        self.run, self.course = run, run.course
        self._kept = 0
        """The batches that the checkpoint on disk has learnt, if it is of this same run."""

    def _note_on(self, checkpoint: Saved) -> str:
        progress = checkpoint.header.progress
        if not progress or difference(self.model, self.recipe, checkpoint):
            return super()._note_on(checkpoint)
        self._kept = progress.batches
        return f"starting afresh, though this run could be resumed from {self.path}"

    def resume(self) -> str | None:
        """Take up the checkpoint or, failing that, the finished model, if there is either."""
        found = (path for path in (self.path, self.output) if path.exists() and path.stat().st_size)
        if (path := next(found, None)) is None:
            return None
        saved = model_file.read(path)
        if cause := difference(self.model, self.recipe, saved):
            raise DataError(
                f"cannot resume from {path}, which is of another run ({cause}). Give what that "
                "run was given, save elsewhere, or replace it by not resuming"
            )
        self.recipe = saved.header.recipe or self.recipe
        restore(self.model, saved, path)
        if (progress := saved.header.progress) is None:
            self.course.done = self.course.total
            return f"{path} is finished already"
        try:
            self._take_up(progress, saved)
        except (KeyError, ValueError) as error:
            raise model_file.damaged(path, f"its progress does not fit the run ({error})") from None
        batch = self.course.done % self.course.batches + 1
        return f"resuming from {path} at epoch {progress.epoch.number}, batch {batch}"

    def save(self) -> str:
        model, course, run = self.model, self.course, self.run
        place = f"epoch {run.epoch.number}, and saved {self.path}"
        if course.done <= self._kept:  # a rerun that forgot to resume must not set it back
            return place
        headroom: dict[str, dict[str, int]] = {}
        if isinstance(engine := model.engine, FixedPointEngine):
            for (layer, family), bits in engine.headroom.items():
                headroom.setdefault(layer, {})[family] = bits
        seconds = [epoch.seconds for epoch in (*model.history, run.epoch)]
        progress = Progress(
            course.done,
            model.optimizer.steps,
            run.epoch,
            seconds,
            headroom,
            None if model.formats else model.network.chosen,
        )
        unscored = {UNSCORED: np.concatenate(run.unscored)} if run.unscored else {}
        tensors = _moments(model.optimizer) | _long(engine) | unscored
        if run.past and course.done % course.batches:
            tensors |= {PAST + name: ring for name, ring in run.past.rings.items()}
        self._write(self.path, tensors, recipe=self.recipe, progress=progress)
        return place

    def _take_up(self, progress: Progress, saved: Saved) -> None:
        model, course, run, epoch = self.model, self.course, self.run, progress.epoch
        unscored = saved.tensors.get(UNSCORED, np.zeros((0, model.network.output_size)))
        waiting = run.count_unscored(progress.batches, epoch)
        if not (
            0 < progress.batches < course.total
            and 0 <= progress.steps < 2**63
            and progress.batches // course.batches <= len(model.history) == epoch.number - 1
            and unscored.shape == (waiting, model.network.output_size)
        ):
            raise ValueError("its counts disagree")
        timed = zip([*model.history, epoch], progress.seconds, strict=True)
        *model.history, run.epoch = (replace(each, seconds=s) for each, s in timed)
        course.done, run.unscored = progress.batches, [unscored] if len(unscored) else []
        if model.network.delays and course.done % course.batches:
            run.past = Past(model.network, lane_count(model.network, run.data))
            for name, ring in run.past.rings.items():
                ring[...] = saved.tensors[PAST + name].reshape(ring.shape)
        model.optimizer.steps = progress.steps
        for name, moment in _moments(model.optimizer).items():
            moment[...] = saved.tensors[name].reshape(moment.shape)
        if isinstance(engine := model.engine, FixedPointEngine):
            engine.headroom = {
                (layer, family): rooms[family]
                for layer, rooms in progress.headroom.items()
                for family in FAMILIES
                if family in rooms
            }
        else:
            engine.network = engine.network.relaxing(progress.relaxation)
        if isinstance(engine, LocalEngine):
            for name in _too_long(engine):
                stored = saved.tensors[STORED + name].reshape(engine.parameters[name].shape)
                engine.keep(name, stored.astype(np.int64))


def _moments(optimizer: MomentumOptimizer) -> dict[str, NDArray[Any]]:
    """Views of those in use. Their axes are reversed, as in memory, so saving copies nothing."""
    used = {"adamw": ("first", "second"), "sgd": ("first",), "local": ()}[optimizer.settings.kind]
    return {
        f"{OURS}{moment}/{name}": values.T
        for moment in used
        for name, values in getattr(optimizer, moment).items()
    }


def _long(engine: Engine) -> dict[str, NDArray[Any]]:
    if not isinstance(engine, LocalEngine):
        return {}
    return {STORED + name: engine.machine.stored()[name] for name in _too_long(engine)}


def _too_long(engine: LocalEngine) -> list[str]:
    """The locally learnt tensors whose integers a float32 master weight may not hold exactly."""
    rules = engine.graph.plasticity.items()
    return [name for name, rule in rules if rule.format.float_limit < rule.format.limit]
