"""Runs of `examples/coil20.dpc` on COIL-20, for `streams.py`. Each is kept once it is made."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.cli.datasets import Untrained
from diffpc_compiler.data.clips import Clip, Clips, read_clips
from diffpc_compiler.frontend import format_network, read_network
from diffpc_compiler.learning.sequences import ClipTrainer, FrameReader, per_frame
from diffpc_compiler.support.caching import cached_property
from diffpc_compiler.support.files import write_atomically

NETWORK = Path(__file__).parent.parent / "examples" / "coil20.dpc"
VALIDATION = np.arange(28, 36)
"""Eight views in a row, like the test's, from the far side of the turntable."""


@dataclass(frozen=True)
class Form:
    """A way to learn. `rule` is the float target's, or `spikes` for the numba target."""

    rule: str
    carry: str = "none"
    steps: int = 100
    gamma: float = 0.1
    more: tuple[str, ...] = ()

    @property
    def family(self) -> str:
        floats = {"none": "PCN", "states": "PCN-TA", "errors": "float, carry=errors"}
        others = {"backprop": "backprop", "spikes": f"spikes, carry={self.carry}"}
        return others.get(self.rule, floats[self.carry])

    def __str__(self) -> str:
        settings = [] if self.rule == "backprop" else [f"{self.steps} steps", f"γ={self.gamma:g}"]
        return ", ".join([self.family, *settings, *self.more])

    @property
    def overrides(self) -> list[str]:
        schedule = f"schedule.cycles={self.steps}", f"schedule.gamma={self.gamma}"
        return [f"infer.carry={self.carry}", *schedule, *self.more]

    def model(self, seed: int) -> dpc.Model:
        if self.rule == "spikes":
            return dpc.compile(NETWORK, "numba", seed=seed, set=self.overrides)
        return dpc.compile(NETWORK, "float", seed=seed, set=self.overrides, rule=self.rule)


@dataclass
class Runs:
    data: Path
    cache: Path | None
    validating: bool
    """Whether to score `VALIDATION` and train on the rest of views 0–63, and never see 64–71."""

    @cached_property
    def clips(self) -> Clips:
        """In memory, so that the images are decoded once."""
        found = read_clips(self.data, Untrained(read_network(NETWORK)))
        frames = (np.array([c.frame(k) for k in range(len(c))]) for c in found.train)
        loaded = [replace(clip, source=x) for clip, x in zip(found.train, frames, strict=True)]
        clips = Clips(loaded, []).holding_out(8)
        if not self.validating:
            return clips
        rest = np.setdiff1d(np.arange(64), VALIDATION)
        return Clips([c[rest] for c in clips.train], [c[VALIDATION] for c in clips.train])

    def train(self, form: Form, seed: int) -> dict[str, Any]:
        """Each epoch's held-out `accuracy` and `updates` a frame, and the mean `spikes`."""
        return self._kept(self._train, form, seed)

    def update_error(self, form: Form, seed: int) -> float:
        """The median, over some frames, of ‖ΔW − backprop's‖ / ‖backprop's‖ in the first layer."""
        return self._kept(self._update_error, form, seed)

    def _kept(self, run: Callable[[Form, int], Any], form: Form, seed: int) -> Any:
        text = format_network(read_network(NETWORK, overrides=form.overrides))
        key = json.dumps([run.__name__, text, form.rule, seed, self.validating])
        path = self.cache and self.cache / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if path and path.exists():
            return json.loads(path.read_text())
        result = run(form, seed)
        if path:
            write_atomically(path, json.dumps(result).encode())
        return result

    def trained(self, form: Form, seed: int) -> ClipTrainer:
        model = form.model(seed)
        trainer = ClipTrainer(model, FrameReader(model))
        trainer.learn(self.clips, model.network.settings.learn.epochs)
        return trainer

    def _train(self, form: Form, seed: int) -> dict[str, Any]:
        trainer = self.trained(form, seed)
        costs = per_frame(trainer.tallies)
        return {
            "accuracy": [tally.test.accuracy for tally in trainer.tallies],
            "updates": [per_frame([tally])["weight_updates"] for tally in trainer.tallies],
            "spikes": {kind: costs[f"{kind}_spikes"] for kind in ("priming", "error")},
        }

    @cached_property
    def _half_trained(self) -> dict[str, Any]:
        return self.trained(Form("backprop", more=("learn.epochs=10",)), 0).model.weights

    def _update_error(self, form: Form, seed: int) -> float:
        """From half-trained weights, at a tenth of the first rate, with no update skipped."""
        model, exact, name = form.model(seed), Form("backprop").model(seed), "edges.weight"
        model.set_weights(self._half_trained)
        stream, master, errors = model.stream(threshold=0), model.setup.parameters, []
        stream.rate /= 10
        clips: list[Clip] = [clip[:16] for clip in self.clips.train[::7]]
        for clip in clips:
            stream.reset()
            for k in range(len(clip)):
                exact.set_weights(master)
                wanted = -stream.rate * exact.gradients([clip.frame(k)], [clip.y[k]])[name]
                before = master[name].copy()
                stream.step(clip.frame(k), clip.y[k])
                errors.append(
                    np.linalg.norm(master[name] - before - wanted) / np.linalg.norm(wanted)
                )
        return float(np.median(errors))
