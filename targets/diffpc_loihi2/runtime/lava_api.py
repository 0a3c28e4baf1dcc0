"""Lava 0.10.0's names, and helpers for defining processes. No other module imports Lava.

Lava is archived, so three of its faults are worked around here, with no edit to its files:

- It cannot be imported on Python 3.11 or later, where a dataclass's default must be hashable.
- Importing it sets the whole program's start method, and fails if one is set already.
- To find a process's model, it executes every `.py` file beside the process's module.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

import dataclasses
import multiprocessing
import os
from collections.abc import Iterable
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np

from diffpc_compiler.runtime import CompileError
from diffpc_loihi2.runtime.specs import INSTALL

_dataclass = dataclasses.dataclass


def _hashable_dataclass(cls: Any = None, /, **options: Any) -> Any:
    is_default = getattr(cls, "__name__", None) == "ByteEncoder"
    return _dataclass(cls, **options | ({"unsafe_hash": True} if is_default else {}))


if not hasattr(os, "fork"):
    raise CompileError("running in Lava needs fork(): use Linux, macOS or WSL")
try:
    with (
        patch.object(dataclasses, "dataclass", _hashable_dataclass),
        patch.object(multiprocessing, "set_start_method"),
    ):
        from lava.magma.core.process.process import AbstractProcess
    from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs
    from lava.magma.core.decorator import implements, requires, tag
    from lava.magma.core.model.py.model import PyLoihiProcessModel
    from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
    from lava.magma.core.model.py.type import LavaPyType
    from lava.magma.core.model.sub.model import AbstractSubProcessModel
    from lava.magma.core.process.ports.ports import AbstractVirtualPort, InPort, OutPort, RefPort
    from lava.magma.core.process.variable import Var
    from lava.magma.core.resources import CPU
    from lava.magma.core.run_conditions import RunContinuous
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
    from lava.magma.runtime.message_infrastructure import multiprocessing as infrastructure
    from lava.proc.conv.models import PyConvModelFixed
    from lava.proc.conv.process import Conv
    from lava.proc.conv.utils import conv as lava_conv
    from lava.proc.dense.models import PyDenseModelBitAcc
    from lava.proc.dense.process import Dense
    from lava.proc.sparse.models import PySparseModelBitAcc
    from lava.proc.sparse.process import Sparse
    from lava.utils.weightutils import SignMode
    from scipy.sparse import csr_matrix
    from scipy.sparse import identity as sparse_identity
except ImportError as error:
    raise CompileError(
        f"running this target needs Lava ({error}). Install it:\n{INSTALL}"
    ) from None


KINDS = {
    InPort: PyInPort.VEC_DENSE,
    OutPort: PyOutPort.VEC_DENSE,
    RefPort: PyRefPort.VEC_DENSE,
    Var: np.ndarray,
}
Member = TypeVar("Member")


@implements(protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class FixedPointModel(PyLoihiProcessModel):  # type: ignore[misc]
    """The base of our models, which the `fixed_pt` simulator selects."""


class DynamicProcess(AbstractProcess):  # type: ignore[misc]
    """A process whose ports depend on the network, so each instance gets its own model class."""

    def __init__(self, model: type, **parameters: Any) -> None:
        super().__init__(**parameters)
        pin(self, implements(proc=type(self))(type(model.__name__, (model,), {})))

    def declare(self, name: str, member: Member, dtype: type = np.int64) -> Member:
        setattr(self, name, member)
        setattr(self.pinned_model_, name, model_type(type(member), dtype))
        return member

    def add_ref_ports(self, stem: str, variables: Iterable[tuple[Any, type]]) -> None:
        """Declare ports `stem_0`, `stem_1`, …, one for each of these variables and its dtype."""
        for number, (var, dtype) in enumerate(variables):
            self.declare(f"{stem}_{number}", RefPort(var.shape), dtype).connect_var(var)


def write(model: Any, stem: str, values: Iterable[Any]) -> None:
    """Write one value through each of the model's RefPorts with this stem."""
    for number, value in enumerate(values):
        port = getattr(model, f"{stem}_{number}")
        port.write(value)
        port.wait()  # or the next step may start before the value is in place


def model_type(kind: type, dtype: type = np.int64) -> Any:
    """The declaration, in a model, of a port or variable of this class."""
    return LavaPyType(KINDS[kind], dtype)


def pin(process: Any, model: type) -> Any:
    """Give the process its model, so that Lava does not search for one under any run config."""
    process.pinned_model_ = model
    return process


def use_fork() -> None:
    """Set the start method, as Lava's import would. Its child processes get models only by fork."""
    multiprocessing.set_start_method("fork", force=True)


_search = ProcGroupDiGraphs._find_proc_models
ProcGroupDiGraphs._find_proc_models = staticmethod(
    lambda proc: [proc.pinned_model_] if hasattr(proc, "pinned_model_") else _search(proc)
)
