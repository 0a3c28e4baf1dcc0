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
        done, settings = self.done + ahead, self.settings
        progress = done / self.total
        shares = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress}
        warmth = min(1, (done + 1) / (settings.warmup * self.total + 1))
        return warmth * (settings.lr * shares.get(settings.decay, 1.0))
