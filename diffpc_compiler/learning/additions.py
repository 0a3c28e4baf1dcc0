"""What passes have added to a model that floats, and so exports, have no form for."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from diffpc_compiler.backend import FixedPointEngine, ReferenceTarget, Setup
from diffpc_compiler.backend.pass_tensors import Kept
from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import Graph, constructs
from diffpc_compiler.ir.constructs import prediction_extras
from diffpc_compiler.passes import Pass, lower
from diffpc_compiler.passes.pipeline import DEFAULT


@dataclass(frozen=True)
class Additions:
    """One thing that its predictions need, and one that its learning does, each with a remedy."""

    to_predict: str | None = None
    to_learn: str | None = None
    factors: Kept = field(default_factory=dict)
    """Those of its masks, which floats can predict with."""

    @classmethod
    def of(cls, setup: Setup) -> "Additions":
        with suppress(CompileError):  # floats can run settings that fixed point cannot
            if any(step.name not in DEFAULT for step in setup.passes):
                engine = ReferenceTarget().engine(replace(setup, kept=dict(setup.kept)))
                return cls(_blame(engine, _read), _blame(engine, _used), {**engine.graph.factors})
        return cls()

    def check(self, where: str, *, is_learning: bool = False) -> None:
        if what := self.to_learn if is_learning else self.to_predict:
            raise CompileError(f"{where} has no form for {what}")


def _read(graph: Graph) -> Iterator[str]:
    return (f"the register {layer}.{name}" for layer, name in prediction_extras(graph))


def _used(graph: Graph) -> Iterator[str]:
    yield from (f"the {what} of layer '{layer}'" for layer, what in constructs(graph))
    yield from (f"the mask of '{name}'" for mask in graph.masks for name in mask.weights)


def _blame(engine: FixedPointEngine, find: Callable[[Graph], Iterator[str]]) -> str | None:
    """The first thing found in its graph, with the first pass after which it is there."""
    if (what := next(find(engine.graph), None)) is None:
        return None
    names: list[str] = []

    def note(step: Pass, graph: Graph) -> None:
        if step.name not in DEFAULT and what in find(graph):
            names.append(step.name)

    lower(engine.setup.network, engine.formats, engine.setup.passes, note, verify_each=False)
    name = next(iter(names), "NAME")
    return f"{what}, which a pass has added. To go on without that, give --passes=-{name}"
