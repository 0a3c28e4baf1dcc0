"""The updates of a batch that runs in parts, summed as integers and rounded once."""

from collections.abc import Mapping

import numpy as np

from diffpc_compiler.backend.optimizer import Gradients
from diffpc_compiler.formats import Format
from diffpc_compiler.ir import Name
from diffpc_compiler.network import Architecture, Connection
from diffpc_compiler.runtime import Factors, Machine, Updates, check_sum
from diffpc_compiler.runtime.machine import own_part, peak, write_sums


class ExactSums:
    def __init__(self, network: Architecture, updates: Updates, samples: int) -> None:
        self._updates, self._samples, shapes = updates, samples, network.parameter_shapes()
        self._totals = {
            key: np.zeros(
                shapes[key.weight or "" if isinstance(key, Connection) else key.name], np.int64, "F"
            )
            for key in updates
        }
        self._peaks: dict[Connection, tuple[int, int]] = {}

    def add(self, machine: Machine, formats: Mapping[Name, Format]) -> None:
        """Add the part that the machine has just run."""
        for key in self._updates:
            if isinstance(key, Connection):
                self._check(key, machine, formats)
        machine.add_updates(self._updates, self._totals)

    def write(self, factors: Factors, out: Gradients) -> None:
        write_sums(lambda key: own_part(key, self._totals[key]), factors, out)

    def _check(self, c: Connection, machine: Machine, formats: Mapping[Name, Format]) -> None:
        """Refuse a sum that may wrap. Values are read only if their formats do not rule it out."""
        update = self._updates[c]
        pre, post = (formats[name].limit for name in update if name)
        terms = self._samples * c.operator.reuse
        if pre * c.averaged * post * terms >= 2**63:
            pre, post = self._peaks.get(c, (0, 0))
            pre = max(pre, peak(machine.seen(c, update.pre_register)))
            post = max(post, peak(machine.read(*update.post)))
            self._peaks[c] = pre, post
            check_sum(pre * post * terms)
