"""Fuzz the front end with generated and damaged `.dpc` text.

    python benchmarks/fuzz.py [--seconds 60] [--seed 0] [--memory 4] [--case N]

Every text must quickly give a network or diagnostics. A network must survive printing and
parsing, and a small one must compile or be refused with a `DiffPCError`.
"""

from __future__ import annotations

import argparse
import math
import re
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from random import Random

import diffpc_compiler as dpc
from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.frontend.functions import FUNCTIONS
from diffpc_compiler.frontend.limits import MAX_DELAY
from diffpc_compiler.frontend.statements import DEFAULTS, STATEMENTS, Kinds
from diffpc_compiler.frontend.values import Choice, Flag, Maybe, Real, Type, Whole
from diffpc_compiler.ir import InvalidGraph
from diffpc_compiler.network import Network
from diffpc_dsl import SourceError

SLOW = 1.0
"""The CPU seconds within which a text must be accepted or refused."""
HUNG = 30.0
SMALL = 20_000
"""The most neurons and parameters of a network that is also compiled."""

ODD = [
    *'()[],=+:.#\n\r\t\0\\"-é\u2028\ufeff\ud800',
    *["0", "-1", "-0.0", "0.5", "1e-320", "1e308", "1e999", "16777216", "9" * 40, "[]", "[1, 2]"],
    *["none", "auto", "same", "true", "in", "input", "latent", "layer", "output", "a" * 65],
]
KEYS = sorted({"shape", "range", "dropout", *(k for f in FUNCTIONS.values() for k in f.settings)})
WORDS = [*FUNCTIONS, *STATEMENTS, *KEYS]
LEARNS = [*[""] * 5, ", learn=false"]
READINGS = ["{}", "{}", "{}", "delay({}, 2)"]


def value(random: Random, type: Type) -> str:
    """A valid value, often at an end of its range."""
    match type:
        case Maybe(inner, word):
            return word if random.random() < 0.3 else value(random, inner)
        case Choice(words):
            return random.choice(words)
        case Flag():
            return random.choice(["true", "false"])
        case Whole(low, high):
            near = [random.randint(low, min(high, low + 20)) for _ in range(6)]
            return str(random.choice([low, high, *near]))
        case Real(low, high):
            return str(random.choice([low or 1e-9, high, *(random.random() for _ in range(6))]))
    return "1"


def setting(random: Random, keyword: str) -> str:
    form = STATEMENTS[keyword]
    signature = random.choice(form.signatures) if isinstance(form, Kinds) else form.signature
    given = [(n, t) for n, t in signature.parameters.items() if random.random() < 0.6]
    text = ", ".join(f"{name}={value(random, type)}" for name, type in given)
    if isinstance(form, Kinds):
        return f"{keyword} {signature.name}({text})"
    return f"{keyword} {text}" if text else ""


def sizes(random: Random, axes: int, low: int, high: int) -> str:
    each = [random.randint(low, high) for _ in range(axes)]
    return str(each if random.random() < 0.4 else each[0])


def term(random: Random, names: list[str], axes: int, depth: int, weights: bool) -> str:
    """Mostly one that can be flattened. Its shapes agree by luck, and because sizes are few."""
    forms = ["name", "pool", "sum", "concat", "flatten", "delay"]
    forms += ["dense", "conv", "same", "dense", "conv", "same", "transposed"] * weights
    form = random.choice(forms) if depth else "name"
    weights = (weights and form in ("sum", "concat", "flatten")) or random.random() < 0.02

    def inner() -> str:
        return term(random, names, axes, random.randrange(depth), weights)

    bias = random.choice(["", "", ", bias=false"])
    window = f"kernel={sizes(random, axes, 1, 3)}"
    if form != "same" and random.random() < 0.5:
        window += f", stride={sizes(random, axes, 1, 3)}, padding={sizes(random, axes, 0, 1)}"
    match form:
        case "dense":
            return f"dense({inner()}, {random.choice([1, 4, 4])}{bias})"
        case "conv":
            return f"conv({inner()}, 2, {window}, groups={random.choice([1, 1, 2])}{bias})"
        case "same":
            return f"conv({inner()}, 2, kernel={random.choice([1, 3])}, padding=same{bias})"
        case "transposed":
            window += random.choice(["", "", f", output_padding={sizes(random, axes, 0, 1)}"])
            return (
                f"conv_transpose({inner()}, 2, {window}, groups={random.choice([1, 1, 2])}{bias})"
            )
        case "delay":  # mostly of a name, which may be declared later or never
            source = random.choice([*names, *names, "h0", "h1", "y", inner()])
            return f"delay({source}, {random.choice([1, 1, 1, 2, 5, MAX_DELAY])})"
        case "pool":
            return f"{random.choice(['max', 'avg'])}pool({inner()}, {window})"
        case "sum":
            return f"({inner()} + {inner()})"
        case "concat":
            return f"concat({', '.join(inner() for _ in range(random.randint(1, 3)))})"
        case "flatten":
            return f"flatten({inner()})"
    return names[-1] if random.random() < 0.7 else random.choice(names)


def source(random: Random, name: str, shape: list[int]) -> str:
    """An input or a latent."""
    if random.random() < 0.2:
        return f"latent {name}: {shape}{random.choice(['', '', ', gamma=0.25'])}"
    bounds = random.choice([*["", " in [-1, 1]"] * 6, " in [0, 255]", " in [-1e9, 1e-9]"])
    return f"input {name}: {shape}{bounds}"


def program(random: Random) -> tuple[str, list[str]]:
    """A text, and the names of its layers."""
    axes, names = random.choice([1, 2, 2]), random.choice([["x"], ["x"], ["w", "x"]])
    shape = [random.choice([1, 2, 2]), *(random.randint(3, 9) for _ in range(axes))]
    lines = [source(random, name, random.choice([shape, shape, shape, [4]])) for name in names]
    for number in range(random.randint(0, 3)):
        text, name = term(random, names, axes, 3, weights=True), f"h{number}"
        text = random.choice(["{0}", "{0}", "{0}", "{0} + delay({1}, 1)"]).format(text, name)
        text = random.choice(["{}", "relu({})", "relu6({})", "clip({}, 2.5)"]).format(text)
        text = random.choice(["{}", "{}", "dropout({}, 0.25)", "{}, error_scale=0.5"]).format(text)
        names.append(name)
        lines.append(f"layer {name} = {text}{random.choice(LEARNS)}")
    outputs = random.choice([["y"], ["y"], ["y", "z"]])
    for name in outputs:
        of_all = " + ".join(f"dense({random.choice(READINGS).format(each)}, 3)" for each in names)
        last = random.choice([term(random, names, axes, 3, True), f"dense({names[-1]}, 3)", of_all])
        last = random.choice(["{}", "{}", "{}", "softmax({})", "sigmoid({})"]).format(last)
        lines.append(f"output {name} = {last}{random.choice(LEARNS)}")
    lines += [setting(random, keyword) for keyword in STATEMENTS if random.random() < 0.25]
    random.shuffle(lines)
    return "\n".join(lines), [*names, *outputs]


def mutate(random: Random, text: str) -> str:
    """Replaces, inserts, deletes or repeats a few tokens, now and then up to the size limits."""
    tokens = re.findall(r"[\w.]+|\s+|\S", text)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(tokens) + 1)
        run = slice(start, start + random.choice([0, 1, 1, 1, 2, 4, 12]))
        repeats = random.choice([300, 4_000, 30_000]) if random.random() < 0.02 else 2
        other = random.choice(random.choice([ODD, WORDS, tokens or ODD]))
        tokens[run] = random.choice([[], [other], [other], ["".join(tokens[run]) * repeats]])
    return "".join(tokens)


def override(random: Random, names: list[str]) -> str:
    subject = random.choice([*names, *names, *STATEMENTS])
    key = random.choice(list(DEFAULTS.get(subject, KEYS)))
    label = random.choice(["", "", "", ".1", ".2", ".pool1"])
    text = f"{subject}{label}.{key}={random.choice(['1', '2', '3', 'false', random.choice(ODD)])}"
    return mutate(random, text) if random.random() < 0.2 else text


def case(seed: int, number: int) -> tuple[str, list[str]]:
    """A text and its overrides."""
    random = Random(f"{seed}/{number}")
    text, names = program(random)
    overrides = [override(random, names)] if random.random() < 0.15 else []
    return mutate(random, text) if random.random() < 0.4 else text, overrides


def read(text: str, overrides: list[str]) -> Network | None:
    try:
        return parse_network(text, filename="net.dpc", overrides=overrides)
    except SourceError as error:
        message = str(error)
    assert re.match(r"(net\.dpc|--set):\d+:\d+: error: ", message), "no place in the message"
    return None


def check(text: str, overrides: list[str]) -> tuple[str, float]:
    """What became of a text, and the CPU seconds that reading it took. Raises on a bug."""
    start = time.process_time()
    network = read(text, overrides)
    seconds = time.process_time() - start
    assert seconds < SLOW, f"reading took {seconds:.1f} s"
    if network is None:
        return "refused", seconds
    for defaults in (True, False):
        printed = format_network(network, defaults=defaults)
        again = parse_network(printed)
        assert again == network, "printing changed the network"
        assert format_network(again, defaults=defaults) == printed, "the text is not canonical"
    parameters = sum(map(math.prod, network.parameter_shapes().values()))
    if parameters + sum(layer.size for layer in network.layers) > SMALL:
        return "accepted, too large to compile", seconds
    try:
        dpc.compile(network, "reference").close()
    except InvalidGraph:  # a pass is at fault, not the text
        raise
    except DiffPCError:
        return "accepted, refused by the compiler", seconds
    return "compiled", seconds


def give_up(*_: object) -> None:
    raise TimeoutError(f"still running after {HUNG:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="wall time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory", type=float, default=4, help="GiB of address space")
    parser.add_argument("--case", type=int, help="print and run this one case")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (int(options.memory * 2**30),) * 2)
    signal.signal(signal.SIGPROF, give_up)
    if options.case is not None:
        text, overrides = case(options.seed, options.case)
        print(text.encode(errors="backslashreplace").decode(), overrides, sep="\n")
        print(*check(text, overrides))
        return

    outcomes, crashes, slowest = Counter[str](), set(), 0.0
    deadline = time.monotonic() + options.seconds
    while time.monotonic() < deadline:
        number = outcomes.total()
        signal.setitimer(signal.ITIMER_PROF, HUNG)
        try:
            outcome, seconds = check(*case(options.seed, number))
            slowest = max(slowest, seconds)
        except Exception as error:
            outcome, frame = "FAILED", traceback.extract_tb(error.__traceback__)[-1]
            bug = f"{frame.filename}:{frame.lineno}: {error!r:.200}"
            if (kind := re.sub(r"[0-9]+", "", bug)) not in crashes:
                crashes.add(kind)
                print(f"--seed {options.seed} --case {number}: {bug}", flush=True)
        outcomes[outcome] += 1
    signal.setitimer(signal.ITIMER_PROF, 0)
    for outcome, count in outcomes.most_common():
        print(f"{count:>9,} {outcome}")
    print(f"{outcomes.total():>9,} texts in {time.process_time():.0f} CPU seconds")
    print(f"the slowest was read in {slowest:.2f} CPU seconds")
    sys.exit(bool(crashes))


if __name__ == "__main__":
    main()
