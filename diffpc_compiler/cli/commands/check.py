"""`diffpc check`"""

import math
import sys

from diffpc_compiler.cli import options
from diffpc_compiler.cli.networks import network_and_passes
from diffpc_compiler.frontend.trainability import check_trainable, cut_off_layers


def check(
    file: options.NetworkFile, passes: options.Passes = None, overrides: options.Set = None
) -> None:
    """Check a network, and list its layers."""
    network, pipeline = network_and_passes(file, overrides, passes)
    check_trainable(network)
    if pipeline or network.settings.quantize.state:  # only then can lowering fail
        from diffpc_compiler.api import compile

        compile(network, "reference", passes=pipeline)
    shapes = network.parameter_shapes()
    width = max(len(layer.name) for layer in network.layers)
    role_width = max(len(layer.role) for layer in network.layers)
    for layer in network.layers:
        count = sum(math.prod(s) for name, s in shapes.items() if name.startswith(f"{layer.name}."))
        parameters = f"{count:>14,} parameters{', frozen' * layer.is_frozen}" if count else ""
        role, shape = "latent" if layer.is_latent else layer.role, str(list(layer.shape))
        print(f"{role:<{role_width}} {layer.name:<{width}}  {shape:<16}{parameters}".rstrip())
    schedule, infer = network.settings.schedule, network.settings.infer
    values = {
        "n": schedule.n,
        "cycles": schedule.cycles,
        "gamma": schedule.gamma,
        "precision": infer.precision,
    }
    shown = ", ".join(f"{name}={value or 'auto'}" for name, value in values.items())
    print(f"relaxes with {infer.predictions} predictions, {shown}")
    for layer in network.hidden:
        if layer.gamma:
            print(f"layer {layer.name} relaxes at gamma={layer.gamma}")
    for warning in cut_off_layers(network):
        print(warning, file=sys.stderr)
    print(f"{file}: ok")


COMMANDS = {"check": check}
