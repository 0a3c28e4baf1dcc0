"""The rules that span several statements. Each raises `SourceError` or adds to a report."""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from diffpc_compiler.frontend import limits
from diffpc_compiler.frontend.declarations import Definition
from diffpc_compiler.frontend.format import format_network
from diffpc_compiler.frontend.statements import STATEMENTS
from diffpc_compiler.network import Network
from diffpc_dsl import Report, SourceError, Span, excess, suggest
from diffpc_dsl.syntax import Declaration, Name

_ENDS = {
    ("input", "latent"): "input image: [28, 28]",
    ("output",): "output label = dense(hidden, 10)",
}
"""A network needs a layer of some kind in each of these. Beside them is an example."""


def layers_are_few(declarations: Sequence[Declaration]) -> None:
    if len(declarations) > limits.MAX_LAYERS:
        message = f"a network has at most {limits.MAX_LAYERS:,} layers"
        raise SourceError.at(declarations[limits.MAX_LAYERS].name.span, message)


def name_is_free(name: Name, declared: Mapping[str, Declaration]) -> None:
    if name.text in declared:
        first = declared[name.text].span.line
        raise SourceError.at(name.span, f"'{name.text}' is already declared on line {first}")


def name_is_not_reserved(name: Name) -> None:
    if name.word in STATEMENTS:
        message = f"'{name.text}' is a statement's keyword, so it cannot name a layer"
        raise SourceError.at(name.span, message)


def has_both_ends(declarations: Sequence[Declaration], end: Span, report: Report) -> None:
    kinds = {declaration.keyword.word for declaration in declarations}
    for wanted, example in _ENDS.items():
        if kinds.isdisjoint(wanted):
            hint = f"add a line such as: {example}"
            report.add(SourceError.at(end, f"the network has no {wanted[0]}", hint))


def sources_exist(definition: Definition, names: Collection[str]) -> None:
    for source, _ in definition.mentions:
        if source.text not in names:
            others = [name for name in names if name != definition.declaration.name.text]
            message = f"unknown layer '{source.text}'"
            raise SourceError.at(source.span, message, suggest(source.text, others))


def acyclic_order(definitions: Mapping[str, Definition]) -> list[str]:
    """The names in an order that puts each layer after its sources, and is else as written."""
    present = {
        name: [source for source, delay in definition.mentions if not delay]
        for name, definition in definitions.items()
    }
    sorter = TopologicalSorter({name: [s.text for s in own] for name, own in present.items()})
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        source = next(s for s in present[cycle[1]] if s.text == cycle[0])
        message = f"layers form a cycle: {' → '.join(cycle)}"
        hint = f"delay({source.text}, 1) is what it showed one frame ago"
        raise SourceError.at(source.span, message, hint) from None
    places, order = {name: place for place, name in enumerate(definitions)}, []
    ready: list[tuple[int, str]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (places[name], name))
        order.append(heapq.heappop(ready)[1])
        sorter.done(order[-1])
    return order


def connections_are_few(definitions: Iterable[Definition]) -> None:
    total = 0
    for definition in definitions:
        sources = [mention.name for mention in definition.mentions]
        if len(sources) > limits.MAX_LAYER_CONNECTIONS:
            message = f"a layer has at most {limits.MAX_LAYER_CONNECTIONS} connections"
            raise SourceError.at(sources[limits.MAX_LAYER_CONNECTIONS].span, message)
        if total + len(sources) > limits.MAX_CONNECTIONS:
            message = f"a network has at most {limits.MAX_CONNECTIONS:,} connections"
            raise SourceError.at(sources[limits.MAX_CONNECTIONS - total].span, message)
        total += len(sources)


def layers_are_used(definitions: Mapping[str, Definition], report: Report) -> None:
    """Each layer leads to an output. Those that nothing reads are named first, as the cause."""
    sources = {name: {m.name.text for m in each.mentions} for name, each in definitions.items()}
    outputs = [name for name, definition in definitions.items() if definition.kind == "output"]
    used = set(waiting := list(outputs))
    while waiting:
        waiting += (new := sources[waiting.pop()] - used)
        used |= new
    read = {source for name, own in sources.items() for source in own - {name}}
    unused = [name for name in definitions if name not in used]
    for name in [name for name in unused if name not in read] or unused[:1]:
        span = definitions[name].declaration.name.span
        hint = "make it the source of a layer that leads to the output, or remove it"
        report.add(SourceError.at(span, f"'{name}' is never used", hint))


def outputs_feed_only_later_frames(definitions: Mapping[str, Definition], report: Report) -> None:
    """An output is clamped while it learns, so a layer that read it would see the answer."""
    for source, delay in (mention for each in definitions.values() for mention in each.mentions):
        if not delay and definitions[source.text].kind == "output":
            message = f"'{source.text}' is an output, so only a delay can read it"
            hint = "make it a `layer`, and add an output that reads that one"
            report.add(SourceError.at(source.span, message, hint))


def latents_can_move(network: Network, span: Span) -> None:
    infer = network.settings.infer
    if network.has_latents and (infer.predictions, infer.precision, infer.nudge) != ("live", 1, 1):
        message = "a latent must move freely, so it needs predictions=live, precision=1 and nudge=1"
        raise SourceError.at(span, message, "leave those out")


def parameters_are_few(network: Network, declared: Mapping[str, Declaration]) -> None:
    sizes = {name: math.prod(shape) for name, shape in network.parameter_shapes().items()}
    if (total := sum(sizes.values())) > limits.MAX_PARAMETERS:
        largest = max(sizes, key=sizes.__getitem__)
        raise SourceError.at(
            declared[largest.partition(".")[0]].name.span,
            f"the network has {total:,} parameters, and the limit is {limits.MAX_PARAMETERS:,}",
            f"{largest} alone has {sizes[largest]:,}",
        )


def text_can_be_read_back(network: Network, output: Declaration) -> None:
    """The long form is within the parser's limits, since a model file holds it and must load."""
    if limit := excess(format_network(network)):
        message = f"with its defaults written out, the network is longer than {limit}"
        raise SourceError.at(output.name.span, message, "use fewer terms")


def something_learns(network: Network, output: Declaration) -> None:
    if not any(connection.weight for connection in network.connections):
        message = "the network has no weights, so it cannot learn"
        raise SourceError.at(output.value.span, message, "use dense or conv in some layer")


def synapses_hold_their_weights(network: Network, span: Span) -> None:
    learning = (bits for name, bits in network.weight_bits().items() if name not in network.frozen)
    learn, weights = network.settings.learn, max(learning, default=0)
    if learn.kind == "local" and learn.bits < weights:
        message = f"a synapse of bits={learn.bits} cannot hold a weight of {weights} bits"
        raise SourceError.at(
            span, message, "raise learn.bits, or lower quantize.weights or the layer's bits"
        )


def augmentation_has_an_image(network: Network, span: Span) -> None:
    augment, shape = network.settings.augment, network.input.shape
    if not any(vars(augment).values()):
        return
    if len(network.inputs) != 1:
        message = f"augment moves the only input, but the network has {len(network.inputs)}"
        raise SourceError.at(span, message, "augment the data in a loader")
    side = math.isqrt(shape[0])
    if len(shape) == 1 and side * side == shape[0]:
        shape = (side, side)
    if len(shape) not in (2, 3):
        message = f"augment needs an image, but the input's shape is {list(shape)}"
        hint = "declare the shape as [height, width] or [channels, height, width]"
        raise SourceError.at(span, message, hint)
    height, width = shape[-2:]
    if augment.shift >= min(height, width):
        message = f"a shift of {augment.shift} can move a {height}×{width} image out of view"
        raise SourceError.at(span, message, "shapes are channels first: [channels, height, width]")
