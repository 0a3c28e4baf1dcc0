"""From a learner to what a file holds and back, checking that a file's parts fit together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from diffpc_compiler.backend import Setup
from diffpc_compiler.backend.pass_tensors import unmasked
from diffpc_compiler.backend.tensors import LARGEST, Tensors
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import DataError, DiffPCError
from diffpc_compiler.formats import MAX_BITS, Format, Formats
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.frontend.format import format_network
from diffpc_compiler.frontend.limits import MAX_CYCLES
from diffpc_compiler.learning.learner import Learner
from diffpc_compiler.network import Network, Relaxation
from diffpc_compiler.network.settings import MAX_TICKS
from diffpc_compiler.passes import Pass, lower, resolve
from diffpc_compiler.passes.pipeline import LOWERING
from diffpc_compiler.runtime.preparation import Preparation
from diffpc_compiler.storage import state_dict
from diffpc_compiler.storage.growing import before_growing, grown_outputs, with_new_rows
from diffpc_compiler.storage.model_file import OURS, Header, Saved, damaged

MOST_FRACTION = 256
KEPT = OURS + "pass/"
ROUNDED = OURS + "rounded/{bits}/{name}"
"""The name of one of `Setup.rounded`, which serves only while the weight has as many bits."""


def snapshot(learner: Learner) -> Saved:
    """What a model file holds. Its tensors are views, which learning goes on to change."""
    setup, names, scaling = learner.setup, learner.vocabulary, learner.setup.preparation.arrays()
    learner.engine.flush()
    header = Header(
        network=format_network(learner.network),
        formats=learner.formats,
        passes=[step.spelling for step in learner.passes],
        seed=learner.seed,
        columns=None if learner.columns is None else list(learner.columns),
        classes=None if learner.classes is None else list(learner.classes),
        history=list(learner.history),
        sizes={} if learner.formats else dict(learner.engine.sizes),
        has_numerals=names.has_numerals,
        target_columns=None if names.target_columns is None else list(names.target_columns),
        scaling={name: float(array) for name, array in scaling.items() if not array.ndim},
    )
    vectors = {name: array for name, array in scaling.items() if array.ndim}
    rounded = {_rounded_names(learner.network)[name]: w for name, w in setup.rounded.items()}
    kept = {KEPT + name: values for name, values in setup.kept.items()}
    return Saved(header, {**setup.parameters, **vectors, **rounded, **kept})


def _rounded_names(network: Network) -> dict[str, str]:
    return {n: ROUNDED.format(bits=bits, name=n) for n, bits in network.weight_bits().items()}


def restore(learner: Learner, saved: Saved, path: Path) -> None:
    """Make it what was read from `path`, which is a model of the same network."""
    setup = setup_from_model(learner.network, path, saved, learner.passes)
    learner.rebuild(setup, keep_moments=False)
    take_names(learner, saved.header)
    learner.history = list(saved.header.history)


def take_names(learner: Learner, header: Header) -> None:
    """Use a file's names for the classes and columns, where the learner has none."""
    own = learner.vocabulary
    learner.vocabulary = Vocabulary(
        own.classes or tuple(header.classes or ()) or None,
        own.has_numerals if own.classes else header.has_numerals,
        own.columns or tuple(header.columns or ()) or None,
        own.target_columns or tuple(header.target_columns or ()) or None,
    )


def setup_from_state_dict(network: Network, path: Path, passes: tuple[Pass, ...]) -> Setup:
    tensors, parameters = state_dict.read(path), Tensors(network.parameter_shapes())
    with _naming(path):
        parameters.assign(state_dict.match(network, tensors))
    return Setup(network, parameters, Preparation.identity(network), passes)


def setup_from_model(network: Network, path: Path, saved: Saved, passes: tuple[Pass, ...]) -> Setup:
    """It keeps the saved formats or, if `network` differs, the sizes that they were chosen for.

    An output may have gained classes, which alone changes no format.
    """
    parameters, formats = Tensors(network.parameter_shapes()), saved.header.formats
    old = parse_network(saved.header.network, filename=str(path))
    with _naming(path):
        grown = grown_outputs(old, network)
        saved = with_new_rows(saved, old, network, grown)
        parameters.assign({n: t for n, t in saved.tensors.items() if not n.startswith(OURS)})
        if missing := [name for name in parameters if name not in saved.tensors]:
            raise DataError(f"there is no '{missing[0]}'")
        preparation = _preparation(network, saved)
    sizes = formats.sizes if formats else saved.header.sizes
    if not all(0 <= size < LARGEST for each in sizes.values() for size in vars(each).values()):
        raise damaged(path, "a measured size is impossible")
    kept = {n.removeprefix(KEPT): t for n, t in saved.tensors.items() if n.startswith(KEPT)}
    if not all(np.isfinite(values).all() for values in kept.values()):
        raise damaged(path, "a tensor of its passes is not finite")
    if [step.spelling for step in passes] != saved.header.passes:
        kept = unmasked(kept)
    rounded = {
        n: saved.tensors[k] for n, k in _rounded_names(network).items() if k in saved.tensors
    }
    setup = Setup(network, parameters, preparation, passes, sizes=sizes, rounded=rounded, kept=kept)
    if formats is None:
        return setup
    if before_growing(network, old, grown) != old:
        return replace(setup, settled=_settled(network, old, grown, formats))
    if problem := next(_misfits(network, formats), None):
        raise damaged(path, f"its formats do not fit its network, as {problem}")
    # JSON's objects have no order, and generated code should not depend on the file's.
    layers = {layer.name: formats.layers[layer.name] for layer in network.layers}
    weights = {name: formats.weights[name] for name in setup.parameters}
    return replace(setup, formats=replace(formats, layers=layers, weights=weights))


def _settled(network: Network, old: Network, grown: list[str], saved: Formats) -> dict[str, Format]:
    """The saved formats that go on, in each layer whose weights keep their bits.

    They are those of frozen layers, so that a base shows just what it did. `learn local` would
    choose others, with room to grow. So it is held to any that it chose itself, and to those of a
    grown output, whose old rows must not change.
    """
    kept = {layer.name for layer in network.predicted if layer.is_frozen}
    if network.settings.learn.kind == "local":
        was_local = old.settings.learn.kind == "local"
        learnt = (layer.name for layer in old.predicted if was_local and not layer.is_frozen)
        kept |= {*grown, *learnt}
    changed = {
        name.partition(".")[0]
        for name, bits in network.weight_bits().items()
        if name not in saved.weights or saved.weights[name].bits != bits
    }
    formats = dict(saved.weights)
    if network.settings.follows_activity and old.settings.follows_activity:
        passive = {layer.name for layer in network.layers if layer.role == "passive"}
        formats |= {name: own.activity for name, own in saved.layers.items() if name in passive}
    return {
        name: format
        for name, format in formats.items()
        if name.partition(".")[0] in kept - changed and abs(format.fraction) <= MOST_FRACTION
    }


def _preparation(network: Network, saved: Saved) -> Preparation:
    """The saved one, as far as it suits this network's `prepare`."""
    found = Preparation.from_arrays(network, {**saved.tensors, **saved.header.scaling})
    prepare, same = network.settings.prepare, Preparation.identity(network)
    if not prepare.is_on and not (found.input.is_identity and found.output.is_identity):
        raise DataError("its weights learnt from scaled data; remove `prepare none`")
    if prepare.standardize and found.input.is_identity and found.input.is_measured:
        return replace(found, input=same.input)
    return found if prepare.is_on else same


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _misfits(network: Network, formats: Formats) -> Iterator[str]:
    """Each check relies on those before it, so only the first problem may be asked for."""
    for name in sorted(formats.layers.keys() ^ {layer.name for layer in network.layers}):
        yield f"only one of them has a layer '{name}'"
    for name in sorted(formats.weights.keys() ^ network.parameter_shapes().keys()):
        yield f"only one of them has a weight '{name}'"
    numbers: dict[str, Format | int] = {"threshold_grid": formats.threshold_grid, **formats.weights}
    for layer, each in formats.layers.items():
        numbers |= {f"{layer}: {field}": value for field, value in vars(each).items()}
    for name, value in numbers.items():
        format = value if isinstance(value, Format) else Format(2, value)
        if not 1 <= format.bits <= MAX_BITS or abs(format.fraction) > MOST_FRACTION:
            yield f"{name} is {value}"
    yield from _unsound(network, formats.relaxation)
    if min(network.relaxing(formats.relaxation).thresholds()) * 2.0**formats.threshold_grid <= 0.5:
        yield "a threshold would round to 0"
    wanted = network.weight_bits()
    for name, bits in wanted.items():
        if formats.weights[name].bits != bits or formats.weight_bits != max(wanted.values()):
            yield f"its weights should have {bits} bits"
    for owner in network.predicted:
        if (state := formats.layers[owner.name].state).bits <= state.fraction:
            yield f"{owner.name}: state is {state}"
        if (shift := formats.error_shift(owner.name)) < 0 or (shift and owner.role == "output"):
            yield f"{owner.name}: error is {formats.layers[owner.name].error}"
        for bias in owner.biases:
            own, total = formats.weights[bias.name], formats.layers[owner.name].bias
            if own.fraction != total.fraction or own.bits > total.bits:
                yield f"{bias.name} is {own}, and its register is {total}"
    try:
        lower(network, formats, resolve(LOWERING), verify_each=False)
    except (DiffPCError, ValueError, OverflowError) as error:
        yield f"it cannot be lowered with them ({error})"


def _unsound(network: Network, relaxation: Relaxation | None) -> Iterator[str]:
    if relaxation is None:
        return
    if not (1 <= relaxation.n <= MAX_TICKS and 1 <= relaxation.cycles <= MAX_CYCLES):
        yield f"it relaxes for {relaxation.cycles} cycles of {relaxation.n} ticks"
    if relaxation.gammas.keys() != {layer.name for layer in network.hidden}:
        yield "its rates are not those of its hidden layers"
    if relaxation.precisions.keys() != {layer.name for layer in network.predicted}:
        yield "its precisions are not those of its layers"
    for name, precision in relaxation.precisions.items():
        if not (0 <= precision < 2**20 and 0 < relaxation.gammas.get(name, 1) <= 1):
            yield f"the rate or the precision of '{name}' is impossible"
