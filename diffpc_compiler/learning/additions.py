"""What passes have added to a model that floats, and so exports, have no form for."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from diffpc_compiler.backend import ReferenceTarget, Setup
from diffpc_compiler.backend.pass_tensors import Kept
from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import constructs
from diffpc_compiler.ir.constructs import prediction_extras
from diffpc_compiler.passes.pipeline import DEFAULT


@dataclass(frozen=True)
class Additions:
    """One thing that its predictions need, and one that its learning does, in words."""

    to_predict: str | None = None
    to_learn: str | None = None
    passes: tuple[str, ...] = ()
    factors: Kept = field(default_factory=dict)
    """Those of its masks, which floats can predict with."""

    @classmethod
    def of(cls, setup: Setup) -> "Additions":
        with suppress(CompileError):  # floats can run settings that fixed point cannot
            if added := tuple(step.name for step in setup.passes if step.name not in DEFAULT):
                graph = ReferenceTarget().engine(replace(setup, kept=dict(setup.kept))).graph
                read = (f"the register {layer}.{name}" for layer, name in prediction_extras(graph))
                used = [f"the {what} of layer '{layer}'" for layer, what in constructs(graph)]
                used += [f"the mask of '{name}'" for name in graph.factors]
                return cls(next(read, None), next(iter(used), None), added, {**graph.factors})
        return cls()

    def check(self, where: str, *, is_learning: bool = False) -> None:
        if what := self.to_learn if is_learning else self.to_predict:
            raise CompileError(
                f"{where} has no form for {what}, which a pass has added. To go on without that, "
                f"give --passes={','.join('-' + name for name in self.passes)}"
            )
