"""The length of a run, how far it has come, and the learning rate along it."""

import math
from dataclasses import dataclass

from diffpc_compiler.network.settings import Learn

HORIZON = 512
"""A course with no end warms up as one of this many steps would. Then its rate falls as 1 / √t."""


@dataclass
class Course:
    settings: Learn
    epochs: int
    batches: int
    """The number of batches in an epoch. For a stream, each clip counts as one."""
    done: int = 0
    """The number of batches learnt."""
    earlier: int | None = None
    """If this is only a stretch of a course with no end, the number of batches before it."""

    @property
    def total(self) -> int:
        return self.epochs * self.batches

    @property
    def has_end(self) -> bool:
        return self.earlier is None

    @property
    def elapsed(self) -> int:
        return self.done + (self.earlier or 0)

    def rate(self, ahead: int = 0) -> float:
        """The learning rate of the next batch, or of one this far after it."""
        done, settings = self.elapsed + ahead, self.settings
        total = self.total if self.has_end else HORIZON
        if settings.decay == "none":
            share = 1.0
        elif not self.has_end:
            share = math.sqrt(total / max(done, total))
        elif settings.decay == "cosine":
            share = (1 + math.cos(math.pi * (done / total))) / 2
        else:
            share = 1 - done / total
        return min(1, (done + 1) / (settings.warmup * total + 1)) * (settings.lr * share)
