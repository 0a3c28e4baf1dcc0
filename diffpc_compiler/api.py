"""Making a `Model` from a `.dpc` file or from a model file."""

from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from diffpc_compiler.backend import Setup, Target
from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.errors import CompileError
from diffpc_compiler.frontend import Overrides, format_network, parse_network, read_network
from diffpc_compiler.learning.initialization import initial_parameters
from diffpc_compiler.learning.measuring import unmeasured
from diffpc_compiler.model import Model
from diffpc_compiler.network import Network
from diffpc_compiler.passes import Passes, configure
from diffpc_compiler.passes.pipeline import with_installed
from diffpc_compiler.storage import model_file
from diffpc_compiler.storage.restoring import setup_from_model, setup_from_state_dict, take_names


def compile(
    source: str | PathLike[str] | Network,
    target: str | Target = "numba",
    *,
    seed: int = 0,
    set: Overrides = (),
    passes: Passes = None,
    weights: str | Path | None = None,
    **options: object,
) -> Model:
    """A new model of a `.dpc` file, or of `.dpc` text if `source` has more than one line.

    `set` overrides settings and passes' options, as `{"schedule.n": 7}`. `weights` names a model
    file, which brings its installed passes, or a state dict to start from. A model's output may
    gain classes. Other keywords are the target's options, such as the float target's `rule`.
    """
    if not isinstance(weights, str | PathLike | None):
        raise CompileError("`weights` names a file. Give arrays to `set_weights`")
    saved = model_file.read(weights) if weights and model_file.is_model(weights) else None
    pipeline, set = configure(
        passes, set, with_installed(saved.header.passes if saved else ()), weights
    )
    if isinstance(source, Network):
        network = parse_network(format_network(source), overrides=set) if set else source
    elif isinstance(source, str) and "\n" in source:
        network = parse_network(source, overrides=set)
    else:
        network = read_network(source, overrides=set)
    if not isinstance(seed, Integral) or seed < 0:
        raise CompileError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    target = find_target(target, **options)
    target.footprint.check_model(network)
    if weights is None:
        preparation = unmeasured(network)
        setup = Setup(network, initial_parameters(network, seed), preparation, pipeline)
    elif saved:
        setup = setup_from_model(network, Path(weights), saved, pipeline)
    else:
        setup = setup_from_state_dict(network, Path(weights), pipeline)
    model = Model(setup, target, int(seed))
    if saved:
        take_names(model, saved.header)
    return model


def load(
    path: str | Path,
    target: str | Target = "numba",
    *,
    set: Overrides = (),
    passes: Passes = None,
    **options: object,
) -> Model:
    """A saved model, on any target. `+` and `-` in `passes` change the model's own pipeline."""
    saved = model_file.read(path)
    header = saved.header
    pipeline, set = configure(passes, set, header.passes, path)
    network = parse_network(header.network, filename=str(path), overrides=set)
    target = find_target(target, **options)
    target.footprint.check_model(network)
    setup = setup_from_model(network, Path(path), saved, pipeline)
    model = Model(setup, target, header.seed)
    take_names(model, header)
    model.history = header.history
    return model


def compile_or_load(
    path: Path, target: str, *, seed: int = 0, weights: Path | None = None, **options: Any
) -> Model:
    """A model from either kind of file."""
    if path.suffix != ".safetensors" and not model_file.is_model(path):
        return compile(path, target, seed=seed, weights=weights, **options)
    if weights:
        raise CompileError(f"{path} has its own weights. Give --weights with a .dpc file")
    return load(path, target, **options)
