"""All that a target needs of the compiler, beside `ir`. See docs/writing-a-pass.md."""

from diffpc_compiler.backend.emit import Code, literal_module, load_module
from diffpc_compiler.backend.engine import Engine, Setup, Target
from diffpc_compiler.backend.explanation import Activity, Row, Tables
from diffpc_compiler.backend.fixed_point import FixedPointEngine, Trainer
from diffpc_compiler.backend.footprint import Footprint
from diffpc_compiler.backend.local import plastic_rate
from diffpc_compiler.backend.optimizer import KernelOptimizer
from diffpc_compiler.backend.reference import ReferenceTarget
from diffpc_compiler.backend.targets import FixedPointTarget, check_kinds
from diffpc_compiler.errors import Overflow
from diffpc_compiler.formats.arithmetic import round_shift, scale, scramble
from diffpc_compiler.ir import Name
from diffpc_compiler.network import Network
from diffpc_compiler.passes.rule import track
from diffpc_compiler.runtime import (
    Binder,
    Integers,
    Machine,
    Snapshot,
    Spikes,
    as_loaded,
    bias_register,
    storage,
)
from diffpc_compiler.support.plugins import unknown

__all__ = [
    "Activity",
    "Binder",
    "Code",
    "Engine",
    "FixedPointEngine",
    "FixedPointTarget",
    "Footprint",
    "Integers",
    "KernelOptimizer",
    "Machine",
    "Name",
    "Network",
    "Overflow",
    "ReferenceTarget",
    "Row",
    "Setup",
    "Snapshot",
    "Spikes",
    "Tables",
    "Target",
    "Trainer",
    "as_loaded",
    "bias_register",
    "check_kinds",
    "literal_module",
    "load_module",
    "plastic_rate",
    "round_shift",
    "scale",
    "scramble",
    "storage",
    "track",
    "unknown",
]
