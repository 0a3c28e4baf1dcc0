"""What a pass is."""

from abc import ABC, abstractmethod
from dataclasses import fields, is_dataclass
from typing import ClassVar

from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import Graph
from diffpc_compiler.passes.spelling import write_options


class Pass(ABC):
    """One step of the pipeline. Write it as a frozen dataclass: its fields are its options."""

    name: ClassVar[str]

    @property
    def spelling(self) -> str:
        """The text that `--passes` takes and a model file records: `name(a=1, b=true)`.

        Options that text cannot hold, such as functions, are recorded by their `repr`. That tells
        two runs apart, but cannot set the pass up again.
        """
        try:
            return self.name + write_options(options_of(self))
        except TypeError:
            return self.name + repr(options_of(self))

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


def options_of(step: Pass) -> dict[str, object]:
    """The keywords that make this pass again. It is no method, so a field may have any name."""
    if is_dataclass(step):
        return {field.name: getattr(step, field.name) for field in fields(step) if field.init}
    return dict(vars(step))
