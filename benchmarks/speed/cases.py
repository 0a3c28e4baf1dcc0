"""What is timed. Each case changes a thing or two from the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

EXAMPLES = Path(__file__).parents[2] / "examples"
TWO_THIRDS = f"+{EXAMPLES / 'custom_pass' / 'two_thirds.py'}:TwoThirds"


@dataclass(frozen=True)
class Case:
    name: str
    source: str | Path
    data: str
    samples: int
    """How many it learns from new weights, in whole epochs if more than one. For inference, how
    many it learns before it is timed."""
    settings: Mapping[str, object] = field(default_factory=dict)
    batch: int = 256
    work: Literal["train", "predict", "stream"] = "train"
    interface: Literal["API", "CLI", "emitted"] = "API"
    passes: str | None = None
    as_floats: bool = False
    """Whether the images are given as float32, and not as the bytes that they are stored as."""

    @property
    def overrides(self) -> dict[str, object]:
        is_free = self.work == "train" and self.settings.get("learn") != "local"
        return {**self.settings, "learn.batch": self.batch} if is_free else dict(self.settings)


def chain(*hidden: int, shape: str = "[28, 28]") -> str:
    """A dense ReLU network with ten outputs, and every setting at its default."""
    names = ["image", *(f"hidden{k + 1}" for k in range(len(hidden)))]
    layers = zip(pairwise(names), hidden, strict=True)
    lines = [f"layer {name} = relu(dense({below}, {n}))" for (below, name), n in layers]
    return "\n".join([f"input image: {shape}", *lines, f"output label = dense({names[-1]}, 10)"])


RESIDUAL_CNN = """
input image: [3, 32, 32]
layer stem  = relu(conv(image, 12, kernel=4, stride=2, padding=1))
layer block = relu(conv(stem, 12, kernel=3, padding=1) + stem)
layer top   = relu(conv(avgpool(block, 2), 28, kernel=3))
output label = dense(maxpool(top, 2), 10)
"""
SMALL, LARGE = chain(400), chain(1024, 512)
ODD, TINY = chain(333, 77), chain(90, shape="[8, 8]")
COLOUR = chain(300, 150, shape="[3, 32, 32]")
CNN = EXAMPLES / "fashion_cnn.dpc"
RECURRENT = """
input bands: [32]
layer hidden = relu(dense(bands, 256) + dense(delay(hidden, 1), 256))
output label = dense(hidden, 10)
"""
EPOCH, FRAMES = 60_000, 75_289


def odd(name: str, settings: Mapping[str, object], **more: object) -> Case:
    """One feature at a time, on the first epoch of 784-333-77-10."""
    return Case(name, ODD, "fashion", EPOCH, settings, **more)


def predicting(name: str, source: str | Path, data: str, **more: object) -> list[Case]:
    return [
        Case(f"{name}, batch {batch}", source, data, 20_000, batch=batch, work="predict", **more)
        for batch in (1, 1024)
    ]


CASES = [
    Case("784-400-10", SMALL, "mnist", 10 * EPOCH),
    Case("784-400-10, command line", SMALL, "mnist", 10 * EPOCH, interface="CLI"),
    Case("784-400-10, first epoch", SMALL, "mnist", EPOCH),
    Case("784-400-10, standardised", SMALL, "mnist", 4 * EPOCH, {"prepare": "standardize"}),
    Case("784-400-10, Fashion-MNIST", SMALL, "fashion", 4 * EPOCH),
    Case("784-1024-512-10", LARGE, "mnist", 10 * EPOCH),
    Case("784-1024-512-10, first epoch", LARGE, "mnist", EPOCH),
    odd("784-333-77-10", {}),
    Case("batch 1", ODD, "fashion", 6000, {"learn.lr": 2e-4}, batch=1),
    odd("batch 32", {}, batch=32),
    odd("batch 1024", {}, batch=1024),
    odd("4-bit weights", {"quantize.weights": 4}),
    odd("16-bit weights", {"quantize.weights": 16}),
    odd("n=3", {"schedule.n": 3}),
    odd("n=10", {"schedule.n": 10}),
    odd("n=16", {"schedule.n": 16}),
    odd("cyclic_decay", {"schedule": "cyclic_decay"}),
    odd("constant_decay", {"schedule": "constant_decay", "learn.lr": 1e-3}),
    odd("ternary priming", {"prime": "ternary", "schedule.m": 1, "schedule.n": 6}),
    odd("dropout", {"hidden1.dropout": 0.2, "hidden2.dropout": 0.1}),
    odd("augmentation", {"augment": "shift(2), flip"}),
    odd("clipped SGD", {"learn": "sgd(lr=0.02, clip=1)"}),
    odd("a user's pass", {}, passes=TWO_THIRDS),
    Case("learn local", chain(210), "mnist", 20_000, {"learn": "local"}, batch=1),
    Case("64-90-10, batch 1", TINY, "digits", 30_000, batch=1),
    Case("64-90-10, batch 32", TINY, "digits", 300_000, batch=32),
    Case("3072-300-150-10", COLOUR, "cifar", 50_000, {"prepare": "standardize", "learn.lr": 5e-4}),
    Case("5 layers of 170", chain(*[170] * 4), "mnist", EPOCH),
    Case("12 layers of 110", chain(*[110] * 11), "mnist", EPOCH // 2),
    Case("residual.dpc", EXAMPLES / "residual.dpc", "mnist", EPOCH),
    Case("cifar_efficient.dpc", EXAMPLES / "cifar_efficient.dpc", "cifar", 50_000),
    Case("fashion_cnn.dpc", CNN, "fashion", 10_000, batch=64),
    Case("residual CNN", RESIDUAL_CNN, "cifar", 10_000, batch=32),
    Case("generative.dpc", EXAMPLES / "generative.dpc", "mnist", 2 * EPOCH, batch=64),
    Case("spoken_digits.dpc", EXAMPLES / "spoken_digits.dpc", "speech", 4 * FRAMES, batch=128),
    Case("32-256-10, recurrent", RECURRENT, "speech", 4 * FRAMES, batch=64),
    Case("coil20.dpc", EXAMPLES / "coil20.dpc", "coil", 1280, batch=1, work="stream"),
    *predicting("784-400-10", SMALL, "mnist"),
    *predicting("784-400-10, emitted", SMALL, "mnist", interface="emitted"),
    *predicting("784-1024-512-10", LARGE, "mnist"),
    *predicting("784-333-77-10, floats", ODD, "fashion", as_floats=True),
    *predicting("3072-300-150-10", COLOUR, "cifar"),
    *predicting("fashion_cnn.dpc", CNN, "fashion"),
    *predicting("residual CNN", RESIDUAL_CNN, "cifar"),
]
