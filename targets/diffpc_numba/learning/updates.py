"""What learning needs of each kind of link that has a weight."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from diffpc_compiler.native import Step, Struct
from diffpc_numba.runtime.links import Array, Link

L = TypeVar("L", bound=Link)


class UpdateSteps(NamedTuple):
    """The steps that sum one weight's or bias's update."""

    arguments: Struct
    """Their struct, which has the fields `samples` and `factor`."""
    per_sample: list[Step]
    """Steps for each tile of rows, just after it has run. Row r holds sample `tick + r`."""
    per_batch: list[Step]


def destination(out: Array) -> dict[str, Array | bool]:
    """The fields that send a kernel's sums to `out`. Integers are added to, with no rounding."""
    return {"totals": out, "is_exact": True} if out.dtype == np.int64 else {"out": out}


@dataclass
class WeightUpdate(ABC, Generic[L]):
    link: L

    @abstractmethod
    def summing(self, pre: Array, post: Array, out: Array, *, accumulates: bool) -> UpdateSteps:
        """Steps that write Σ post · preᵀ to `out`, a whole tensor in column order, or add it."""

    def fused_step(
        self, pre: Array, post: Array, stepping: Callable[[Array], Step], weight: Array
    ) -> UpdateSteps | None:
        """Steps that sum, apply the optimiser and pack in one pass, if the link allows that."""
        return None

    def repacking(self, weights: Mapping[str, Array], changed: Mapping[str, Array]) -> list[Step]:
        """The link's `packing`, which may skip the inputs that `changed` does not mark."""
        return self.link.packing(weights)
