"""What a pass is."""

from abc import ABC, abstractmethod
from typing import ClassVar

from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import Graph


class Pass(ABC):
    """One step of the pipeline. Write it as a frozen dataclass: its fields are its options."""

    name: ClassVar[str]

    @property
    def spelling(self) -> str:
        """How a model file records it: by its name alone, unless it has options."""
        return self.name + (repr(vars(self)) if vars(self) else "")

    @abstractmethod
    def apply(self, graph: Graph) -> Graph:
        """A new graph. The one given stays as it is."""


def check_range(step: Pass, **ranges: tuple[float, float]) -> None:
    """For a pass's `__post_init__`: refuse any of these options that is outside its range."""
    for option, (low, high) in ranges.items():
        if not low <= (value := getattr(step, option)) <= high:
            raise CompileError(
                f"{step.name}.{option} must be from {low:g} to {high:g}, not {value}"
            )
