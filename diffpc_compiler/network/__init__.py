"""What a `.dpc` file means. Importing it does not load NumPy."""

from diffpc_compiler.network.activations import Activation, Clip, Linear, ReLU
from diffpc_compiler.network.layers import Bias, Connection, Layer
from diffpc_compiler.network.losses import Loss
from diffpc_compiler.network.network import Architecture, Network
from diffpc_compiler.network.operators import Conv, Dense, Identity, Operator, Pool, Winners
from diffpc_compiler.network.windows import OUTSIDE, Window

__all__ = [
    "OUTSIDE",
    "Activation",
    "Architecture",
    "Bias",
    "Clip",
    "Connection",
    "Conv",
    "Dense",
    "Identity",
    "Layer",
    "Linear",
    "Loss",
    "Network",
    "Operator",
    "Pool",
    "ReLU",
    "Window",
    "Winners",
]
