"""For `learn local`, give each synapse line 20 of Algorithm 1: w += α · e_T · x_A / β.

The step is far below a weight's last bit, so it is rounded stochastically: adding uniform noise
and dropping the fraction is right on average.
"""

import math
from dataclasses import dataclass

from diffpc_compiler.errors import CompileError
from diffpc_compiler.formats import NOISE_BITS, RATE_BITS, Format
from diffpc_compiler.ir import Graph, Plasticity, Ref, Update, maximum, minimum, round_shift
from diffpc_compiler.ir.verify import is_formatted
from diffpc_compiler.network import Bias, Connection, Network
from diffpc_compiler.passes.base import Pass

ALPHA_BITS = 6
w, pre, post, rate, noise = map(Ref, ("w", "pre", "post", "rate", "noise"))
alpha, shift, limit, hidden_bits = map(Ref, ("alpha", "shift", "limit", "hidden_bits"))

PRODUCT = post * (rate * alpha) * pre
"""The step before it is rounded, with `shift` more fraction bits than the synapse stores."""
STEP = (PRODUCT + (noise >> NOISE_BITS - shift)) >> shift
RULE = minimum(maximum(w + STEP, -limit), limit)
USED = round_shift(w, hidden_bits)


@dataclass(frozen=True)
class InsertPlasticity(Pass):
    name = "insert-plasticity"

    def apply(self, graph: Graph) -> Graph:
        graph, network = graph.copy(), graph.network
        learn, updates = network.settings.learn, graph.bindings.updates
        if learn.kind != "local":
            return graph
        if missing := next(is_formatted(graph), None):
            raise CompileError(f"{self.name} cannot run yet, as {missing}")
        for c in network.connections:
            if c.weight and c in updates:
                _check_is_local(network, c)
                extra = max(0, learn.bits - graph.formats.weights[c.weight].bits)
                graph.plasticity[c.weight] = _plasticity(graph, c.weight, updates[c], extra, c)
        for bias in (key for key in updates if isinstance(key, Bias)):
            graph.plasticity[bias.name] = _plasticity(graph, bias.name, updates[bias], 0, None)
        return graph


def _check_is_local(network: Network, c: Connection) -> None:
    is_whole = c.operator.outputs == network.layer(c.target).size
    if not c.operator.is_matrix or network.is_shared(c) or not is_whole:
        raise CompileError(
            f"{network.at(c.target)}`learn local` needs each weight to join one neuron to one "
            f"other, which the {c.operator.kind} of '{c.weight}' does not. "
            f"Use plain dense terms, freeze the layer with {c.target}.learn=false, or `learn sgd`"
        )


def _plasticity(
    graph: Graph, name: str, update: Update, extra: int, c: Connection | None
) -> Plasticity:
    used, gain = graph.formats.weights[name], graph.network.update_gains[update.post[0]]
    lr, sign = graph.network.settings.learn.lr / abs(gain), 1 if gain > 0 else -1
    # The gradient has one factor of the term's gain, and what is stored has another.
    lr *= graph.network.parameter_gains[name] ** 2
    lr /= c.averaged if c else 1  # since `pre` is a window's sum
    stored = Format(used.bits + extra, used.fraction + extra)
    factors = sum(graph.format(register).fraction for register in update if register)
    base = factors + RATE_BITS - stored.fraction
    places = min(max(base + ALPHA_BITS - math.frexp(lr)[1], 0), NOISE_BITS)
    constants = {
        "alpha": sign * max(1, round(math.ldexp(lr, places - base))),
        "shift": places,
        "limit": int(used.float_limit) << extra,
        "hidden_bits": extra,
    }
    return Plasticity(update, stored, RULE, USED, constants, c)
