"""The trial runner, which holds all that a worker needs to train and score any trial."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from diffpc_compiler.api import compile
from diffpc_compiler.data import Samples
from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.passes import Pass, Pipeline
from diffpc_compiler.storage.model_file import crc
from diffpc_compiler.support.plugins import blame
from diffpc_compiler.tuning.trials import NetworkTemplate, Outcome, Trial
from diffpc_dsl import SourceError, parse, unparse

_PLUGIN = re.compile(r"(?P<lead>(^|,)\s*\+?)(?P<file>[^,]+\.py)(?=:)")


@dataclass(frozen=True)
class TrialRunner:
    template: NetworkTemplate
    training: Samples
    validation: float
    """The share of `training` that scores a trial, and that it does not learn from."""
    test: Samples | None
    target: str
    seed: int
    """The seed of every trial, so that trials differ by their settings alone."""

    def run(self, trial: Trial) -> Trial:
        """The trial with its outcome, or with the cause of its failure."""
        began = time.perf_counter()
        try:
            trial = replace(trial, outcome=self._train(trial))
        except Exception as error:
            trial = replace(trial, error=_cause(error))
        return replace(trial, seconds=time.perf_counter() - began)

    def recipe(self, pipeline: Pipeline) -> dict[str, str]:
        """The inputs that a resumed study must share. Comments and layout are left out."""
        files = self.plugin_files()
        return {
            "network": unparse(parse(self.template.text)),
            "set of overrides": " ".join(self.template.overrides),
            "training data": _describe(self.training),
            "test data": _describe(self.test) if self.test else "",
            "validation share": str(self.validation),
            "seed": str(self.seed),
            "target": self.target,
            "pipeline": "\n".join(step.spelling for step in pipeline),
            "plug-in": "\n".join(source.decode(errors="replace") for source in files.values()),
        }

    def plugin_files(self) -> dict[str, bytes]:
        """The source of each file that the target or a pass names, as in `FILE.py:CLASS`."""
        names = (name for name in (self.target, *self._pass_list()) if isinstance(name, str))
        files = (match["file"] for name in names for match in _PLUGIN.finditer(name))
        return {file: Path(file).read_bytes() for file in files}

    def with_plugins_at(self, places: dict[str, Path]) -> TrialRunner:
        def moved(name: str) -> str:
            return _PLUGIN.sub(lambda match: f"{match['lead']}{places[match['file']]}", name)

        template = self.template
        if not isinstance(template.passes, Pipeline):
            passes = [moved(item) if isinstance(item, str) else item for item in self._pass_list()]
            template = replace(template, passes=passes)
        return replace(self, target=moved(self.target), template=template)

    def _pass_list(self) -> Sequence[str | Pass]:
        passes = self.template.passes
        return [passes] if isinstance(passes, str | Pass) else passes or ()

    def _train(self, trial: Trial) -> Outcome:
        network, test = self.template.network(trial.settings), self.test if trial.is_final else None
        passes = self.template.pipeline(trial.settings)
        with compile(network, self.target, seed=self.seed, passes=passes) as model:
            last = model.fit(
                self.training.x,
                self.training.y,
                sequence=self.training.sequence,
                validation=None if test else self.validation,
                progress=False,
                check=False,  # a bad trial loses by its score
            )[-1]
            score = (
                model.evaluate(test.x, test.y, sequence=test.sequence) if test else last.validation
            )
        assert score
        relaxation = model.network.relaxation
        shapes, bits = network.weight_shapes(), network.weight_bits()
        return Outcome(
            score,
            ticks=relaxation.cycles * relaxation.n,
            weight_bits=sum(math.prod(shape) * bits[name] for name, shape in shapes.items()),
            neurons=last.traffic.neurons,
            error_spikes_per_neuron=last.traffic.error_spikes_per_neuron,
            bits_per_neuron=sum(last.traffic.bits_per_neuron.values()),
        )


def _describe(samples: Samples) -> str:
    assert samples.y is not None
    arrays = (each for each in (samples.x, samples.y, samples.sequence) if each is not None)
    return f"{len(samples)} samples (CRC {crc(arrays):08x})"


def _cause(error: Exception) -> str:
    if isinstance(error, SourceError):
        return error.diagnostics[0].message
    if isinstance(error, DiffPCError):
        return str(error)
    return blame(error) or f"{type(error).__name__}: {error}"
