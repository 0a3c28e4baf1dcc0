"""What an engine needs of an optimiser. `learning` has the kinds."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from diffpc_compiler.backend.tensors import Tensors
from diffpc_compiler.formats import Format
from diffpc_compiler.native import Step
from diffpc_compiler.network import Connection
from diffpc_compiler.network.settings import Learn


class OuterProduct(NamedTuple):
    """One sample's update of a matrix as its two factors, so that it need never be formed."""

    pre: NDArray[np.float32]
    post: NDArray[np.float32]


Gradients: TypeAlias = Mapping[str, NDArray[Any]]
Products: TypeAlias = Mapping[Connection, OuterProduct]


class Optimizer(ABC):
    """Turns a batch's summed updates into a step of the float32 master weights.

    An engine writes gain · mean(post · preᵀ) into `gradients`, or its factors into `products`.
    """

    gradients: Gradients
    products: Products = MappingProxyType({})

    def __init__(self, settings: Learn) -> None:
        self.settings, self.steps = settings, 0

    @abstractmethod
    def gain(self, rate: float) -> float:
        """What the engine multiplies the updates by. With −1 they are the loss's gradients."""

    @abstractmethod
    def round_into(self, integers: Tensors, formats: Mapping[str, Format], masks: Tensors) -> None:
        """From now on, each step also rounds the weights, times any masks, into these integers.

        A weight whose mask is 0 becomes 0.
        """

    def retained(self, rate: float) -> float:
        """The share of a weight that a step's decay leaves."""
        return 1.0

    @abstractmethod
    def step(self, rate: float) -> None: ...


class KernelOptimizer(Optimizer):
    """One whose steps a target's `Trainer` can run among its own. Its `gain` is constant."""

    @abstractmethod
    def schedule(self, rates: Sequence[float]) -> None:
        """Get ready for the next steps. A kernel's tick says which of them it is taking."""

    @abstractmethod
    def stepping(self, names: Iterable[str]) -> Step:
        """One step of these tensors, which must be all of them if there is a `clip`."""

    @abstractmethod
    def stepping_rows(self, name: str, windows: NDArray[np.float32]) -> Step:
        """One step of some inputs' weights, whose gradients a thread has in its row of `windows`.

        The first input must be a multiple of `LANES`. There must be no `clip`.
        """
