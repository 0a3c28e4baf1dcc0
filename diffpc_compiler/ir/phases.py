"""The phases of an iteration, in order."""

from typing import Literal, TypeAlias, get_args

Phase: TypeAlias = Literal["reset", "prime", "settle", "relax", "drain", "learn"]
PHASES: tuple[Phase, ...] = get_args(Phase)
INFERENCE: tuple[Phase, ...] = ("reset", "prime", "settle")
"""The phases that give a prediction."""
