"""The length of a run, how far it has come, and the learning rate along it."""

import math
from dataclasses import dataclass

from diffpc_compiler.network.settings import Learn


@dataclass
class Course:
    settings: Learn
    epochs: int
    batches: int
    """The number of batches in an epoch. For a stream, each clip counts as one."""
    done: int = 0
    """The number of batches learnt."""

    @property
    def total(self) -> int:
        return self.epochs * self.batches

    def rate(self, ahead: int = 0) -> float:
        """The learning rate of the next batch, or of one this far after it."""
        done, total, settings = self.done + ahead, self.total, self.settings
        if settings.decay == "cosine":
            share = (1 + math.cos(math.pi * (done / total))) / 2
        else:
            share = 1 - done / total if settings.decay == "linear" else 1.0
        return min(1, (done + 1) / (settings.warmup * total + 1)) * (settings.lr * share)
