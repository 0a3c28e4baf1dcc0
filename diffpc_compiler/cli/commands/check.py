"""`diffpc check`"""

import math

from diffpc_compiler.cli import options
from diffpc_compiler.frontend import read_network
from diffpc_compiler.frontend.trainability import check_trainable


def check(file: options.NetworkFile, overrides: options.Set = None) -> None:
    """Check a network, and list its layers."""
    network = read_network(file, overrides=overrides or ())
    check_trainable(network)
    if network.settings.quantize.state:  # only then can the formats fail to fit
        from diffpc_compiler.api import compile

        compile(network, "reference")
    shapes = network.parameter_shapes()
    width = max(len(layer.name) for layer in network.layers)
    for layer in network.layers:
        count = sum(math.prod(s) for name, s in shapes.items() if name.startswith(f"{layer.name}."))
        parameters = f"{count:>14,} parameters" if count else ""
        print(
            f"{layer.role:<7}{layer.name:<{width}}  {list(layer.shape)!s:<16}{parameters}".rstrip()
        )
    schedule, predictions = network.settings.schedule, network.settings.infer.predictions
    ticks = f"{schedule.cycles} cycles of {schedule.n} ticks"
    print(f"relaxes for {ticks} at gamma={schedule.gamma:g}, with {predictions} predictions")
    for layer in network.hidden:
        if network.gamma(layer) != schedule.gamma:
            print(f"layer {layer.name} relaxes at gamma={network.gamma(layer):g}")
    print(f"{file}: ok")


COMMANDS = {"check": check}
