"""The base of targets that run the IR, and finding a target by its name."""

from abc import abstractmethod
from collections.abc import Collection
from typing import ClassVar

from diffpc_compiler.backend.engine import Setup, Target
from diffpc_compiler.backend.fixed_point import FixedPointEngine, Trainer
from diffpc_compiler.backend.local import LocalEngine
from diffpc_compiler.backend.optimizer import KernelOptimizer
from diffpc_compiler.errors import CompileError
from diffpc_compiler.ir import Construct, Graph
from diffpc_compiler.network import Network
from diffpc_compiler.runtime import Machine
from diffpc_compiler.support import plugins


class FixedPointTarget(Target):
    """A target that runs the IR. It needs only `machine`."""

    constructs: ClassVar[frozenset[Construct]] = frozenset()
    """Those of `ir.CONSTRUCTS` that its machines run. A graph with any other is refused."""

    @abstractmethod
    def machine(self, graph: Graph) -> Machine: ...

    def check(self, graph: Graph) -> None:
        """Raise `CompileError` if this target cannot run the graph."""

    def trainer(self, engine: FixedPointEngine, optimizer: KernelOptimizer) -> Trainer | None:
        """One for the engine's present machine, if this target has any."""
        return None

    def package(self, graph: Graph) -> dict[str, str]:
        """The source files of a package that runs by itself: see `emit`."""
        raise CompileError(f"the target '{self.name}' runs networks but emits no code")

    def engine(self, setup: Setup) -> FixedPointEngine:
        is_local = setup.network.settings.learn.kind == "local"
        return (LocalEngine if is_local else FixedPointEngine)(self, setup)


def find_target(target: str | Target, **options: object) -> Target:
    if isinstance(target, Target):
        return target
    return plugins.load("target", "diffpc.targets", target, Target, **options)  # type: ignore[type-abstract]


def check_kinds(
    target: str, network: Network, operators: Collection[type], pools: Collection[str]
) -> None:
    """Refuse by name any operator or pool but these, for which the target has code."""
    for c in network.connections:
        if type(c.operator) not in operators:
            kind = f"operator '{c.operator.kind}'"
        elif c.pool and c.pool.kind not in pools:
            kind = f"pool '{c.pool.kind}'"
        else:
            continue
        raise CompileError(
            f"{network.at(c.target)}layer '{c.target}' uses the {kind}, which the target "
            f"'{target}' does not support"
        )
