"""What a `.dpc` file means. Importing it does not load NumPy."""

from diffpc_compiler.network.activations import (
    GELU,
    Activation,
    Clip,
    HardTanh,
    LeakyReLU,
    Linear,
    ReLU,
    Sigmoid,
    Tanh,
)
from diffpc_compiler.network.architecture import Architecture
from diffpc_compiler.network.layers import UNIT, Bias, Connection, Delay, Layer
from diffpc_compiler.network.losses import (
    BinaryCrossEntropy,
    Loss,
    SoftmaxCrossEntropy,
    SquaredError,
)
from diffpc_compiler.network.network import Network
from diffpc_compiler.network.operators import (
    Conv,
    ConvTranspose,
    Dense,
    Identity,
    Operator,
    Pool,
    Winners,
)
from diffpc_compiler.network.relaxation import Relaxation
from diffpc_compiler.network.windows import OUTSIDE, Window

__all__ = [
    "GELU",
    "OUTSIDE",
    "UNIT",
    "Activation",
    "Architecture",
    "Bias",
    "BinaryCrossEntropy",
    "Clip",
    "Connection",
    "Conv",
    "ConvTranspose",
    "Delay",
    "Dense",
    "HardTanh",
    "Identity",
    "Layer",
    "LeakyReLU",
    "Linear",
    "Loss",
    "Network",
    "Operator",
    "Pool",
    "ReLU",
    "Relaxation",
    "Sigmoid",
    "SoftmaxCrossEntropy",
    "SquaredError",
    "Tanh",
    "Window",
    "Winners",
]
