"""A kit for property-testing passes and targets. See docs/testing.md."""

from importlib.util import find_spec

from diffpc_compiler.errors import DiffPCError

if find_spec("hypothesis") is None:
    raise DiffPCError(
        'diffpc_compiler.testing needs Hypothesis. In a clone, run: pip install ".[testing]"'
    )

from diffpc_compiler.testing.case import Case, Inputs, Weights
from diffpc_compiler.testing.passes import check_equivalence, check_pass
from diffpc_compiler.testing.probes import (
    IndexProbe,
    MaskProbe,
    MemoryProbe,
    OwnWeightProbe,
    RandomProbe,
    WideningProbe,
)
from diffpc_compiler.testing.search import Counterexample, Discard, check
from diffpc_compiler.testing.strategies import (
    ALL_FEATURES,
    added_passes,
    cases,
    formats,
    inputs,
    learning,
    networks,
    primings,
    schedules,
    weights,
)
from diffpc_compiler.testing.targets import check_target

__all__ = [
    "ALL_FEATURES",
    "Case",
    "Counterexample",
    "Discard",
    "IndexProbe",
    "Inputs",
    "MaskProbe",
    "MemoryProbe",
    "OwnWeightProbe",
    "RandomProbe",
    "Weights",
    "WideningProbe",
    "added_passes",
    "cases",
    "check",
    "check_equivalence",
    "check_pass",
    "check_target",
    "formats",
    "inputs",
    "learning",
    "networks",
    "primings",
    "schedules",
    "weights",
]
