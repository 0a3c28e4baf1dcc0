"""Networks with no settings at all, beside float backprop.

    python benchmarks/defaults.py --mnist DIR --fashion DIR --cifar DIR --speech FILE

The compiler's rules were chosen with `SEEN` in view, under `--validate`. `UNSEEN` was written after
they were frozen.
"""

import argparse
from collections.abc import Iterable

from runs import Figures, accuracies, add_options, jobs_of, mean, print_table, run_all

from diffpc_compiler.frontend import parse_network
from diffpc_compiler.network import Network

SHAPES = {
    "digits": [1, 8, 8],
    "mnist": [1, 28, 28],
    "fashion": [1, 28, 28],
    "cifar": [3, 32, 32],
    "speech": [32],
}


def dense(*widths: int, phi: str = "relu") -> list[str]:
    """Each layer's expression, in which `{0}` is the layer below and `{1}` the one below that."""
    return [f"{phi}(dense({{0}}, {width}))" for width in widths]


def residual(count: int, width: int, gain: str = "", phi: str = "relu") -> list[str]:
    return [*dense(width, phi=phi), *[f"{phi}({gain}dense({{0}}, {width}) + {{0}})"] * (count - 1)]


def conv(filters: int, kernel: int, more: str = "", phi: str = "relu", of: str = "{0}") -> str:
    return f"{phi}(conv({of}, {filters}, kernel={kernel}{more}))"


STRIDED, SAME, MAX, AVERAGE = ", stride=2", ", padding=same", "maxpool({0}, 2)", "avgpool({0}, 2)"
SKIPPING = "relu(conv({0}, 12, kernel=3, padding=same) + {1})"
Networks = list[tuple[str, str, list[str], str]]
"""Each one's data, name, hidden layers, and the function around its output."""
SEEN: Networks = [
    ("digits", "256", dense(256), ""),
    ("digits", "20 × 64", dense(*[64] * 20), ""),
    ("digits", "32 × 64", dense(*[64] * 32), ""),
    ("digits", "8 × 64 tanh", dense(*[64] * 8, phi="tanh"), ""),
    ("digits", "128-8-128, softmax", dense(128, 8, 128), "softmax"),
    ("digits", "2 conv, gelu", [conv(16, 3, SAME, "gelu"), conv(32, 3, "", "gelu", MAX)], ""),
    ("digits", "12 × 48 residual", residual(12, 48), ""),
    ("mnist", "400", dense(400), ""),
    ("mnist", "12 × 64", dense(*[64] * 12), ""),
    ("mnist", "128-128 gelu, softmax", dense(128, 128, phi="gelu"), "softmax"),
    ("mnist", "24 × 32 residual", residual(24, 32), ""),
    ("mnist", "2 conv, 64", [conv(8, 4, STRIDED), conv(16, 3, STRIDED), *dense(64)], ""),
    ("fashion", "128-64-32", dense(128, 64, 32), ""),
    ("fashion", "512-16-512", dense(512, 16, 512), ""),
    ("fashion", "128-128 sigmoid", dense(128, 128, phi="sigmoid"), ""),
    ("fashion", "4 × 96 leaky_relu", dense(*[96] * 4, phi="leaky_relu"), ""),
    ("fashion", "96-96 hardtanh, sigmoid", dense(96, 96, phi="hardtanh"), "sigmoid"),
    ("cifar", "128-64, softmax", dense(128, 64), "softmax"),
    ("cifar", "the paper's", [conv(10, 5, STRIDED), conv(5, 5, STRIDED), *dense(50, 30)], ""),
    ("speech", "256-128", dense(256, 128), ""),
    ("speech", "6 × 64 tanh, softmax", dense(*[64] * 6, phi="tanh"), "softmax"),
    ("speech", "3 × 96 relu6", dense(96, 96, 96, phi="relu6"), ""),
]
UNSEEN: Networks = [
    ("digits", "16 × 32 gelu, softmax", dense(*[32] * 16, phi="gelu"), "softmax"),
    ("digits", "3 conv with a skip", [conv(12, 3, SAME), conv(12, 3, SAME), SKIPPING], ""),
    ("digits", "5 × 80 clip", dense(*[80] * 5, phi="clip"), ""),
    ("mnist", "200-6-200 tanh", dense(200, 6, 200, phi="tanh"), ""),
    ("mnist", "32 × 32 residual, gain 0.2, softmax", residual(32, 32, "0.2 * "), "softmax"),
    ("mnist", "100-50-25 sigmoid, softmax", dense(100, 50, 25, phi="sigmoid"), "softmax"),
    ("fashion", "10 × 48, softmax", dense(*[48] * 10), "softmax"),
    ("fashion", "2 conv, average pool", [conv(8, 4, STRIDED), conv(16, 3, of=AVERAGE)], "softmax"),
    ("cifar", "96-96-96 leaky_relu", dense(96, 96, 96, phi="leaky_relu"), ""),
    ("cifar", "2 conv, max pool", [conv(12, 4, ", stride=4"), conv(24, 3, of=MAX)], "softmax"),
    ("speech", "28 × 40", dense(*[40] * 28), ""),
    ("speech", "8 × 64 residual gelu, sigmoid", residual(8, 64, phi="gelu"), "sigmoid"),
]


def network_of(data: str, layers: list[str], loss: str) -> Network:
    lines = [f"input h0: {SHAPES[data]}"]
    lines += [f"layer h{k + 1} = {e.format(f'h{k}', f'h{k - 1}')}" for k, e in enumerate(layers)]
    return parse_network("\n".join([*lines, f"output y = {loss}(dense(h{len(layers)}, 10))"]))


def row(data: str, name: str, ours: list[Figures], theirs: list[Figures]) -> Iterable[object]:
    yield from (data, name, accuracies(ours), accuracies(theirs))
    yield f"{mean(ours, 'accuracy') - mean(theirs, 'accuracy'):+.2f}"
    yield from (f"{min(r.get(key, 0) for r in ours):.3f}" for key in ("cosine", "backprop cosine"))
    yield f"{mean(ours, 'moving'):.3g}"
    yield "yes" if all(run.get("fits") for run in ours) else "no"


def main() -> None:
    add_options(parser := argparse.ArgumentParser(description=__doc__.splitlines()[0]))
    options = parser.parse_args()
    header = ["Data", "Hidden layers", "DiffPC", "Backprop", "Lead", "Cosine with float PC"]
    header += ["With backprop", "Activity spikes", "Fits Loihi 2"]
    for networks in SEEN, UNSEEN:
        chosen = [n for n in networks if not options.only or {n[0], n[1]} & set(options.only)]
        groups = [
            jobs_of(network_of(data, layers, loss), data, rule, options)
            for data, _, layers, loss in chosen
            for rule in ("DiffPC", "backprop")
        ]
        runs = iter(run_all(groups, options))
        print_table(header, [list(row(*each[:2], next(runs), next(runs))) for each in chosen])


if __name__ == "__main__":
    main()
