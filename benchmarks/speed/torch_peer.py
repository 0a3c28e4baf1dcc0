"""Inference or backprop in PyTorch, channels last, on the terms of `jax_peer.py`."""

import json
import math
import sys

import torch
from torch.nn import functional
from worker import repeating, serve

RULE, NETWORK = sys.argv[1], json.loads(sys.argv[2])
INPUT, *LAYERS = NETWORK["layers"]
POOLS = {"max": functional.max_pool2d, "avg": functional.avg_pool2d}


def laid_out(values):
    return values.contiguous(memory_format=torch.channels_last) if values.ndim == 4 else values


def drive(term, weights, bias, x):
    if window := term["pool"]:
        x = POOLS[window["kind"]](x, window["kernel"], window["stride"], window["padding"])
    if window := term["conv"]:
        weight = weights[term["weight"]]
        return functional.conv2d(x, weight, bias, window["stride"], window["padding"])
    return functional.linear(x.flatten(1), weights[term["weight"]], bias) if term["weight"] else x


def forward(weights, x):
    seen = {INPUT["name"]: x}
    for layer in LAYERS:
        first, *rest = sorted(layer["terms"], key=lambda term: not term["weight"])
        x = drive(first, weights, weights[layer["name"]], seen[first["source"]])
        for term in rest:
            x += drive(term, weights, None, seen[term["source"]])
        seen[layer["name"]] = x.relu_() if layer["rectified"] else x
    return x


def main():
    batch = NETWORK["batch"]
    x = laid_out(torch.rand(batch, *INPUT["shape"]))
    weights = {layer["name"]: torch.zeros(layer["shape"][0]) for layer in LAYERS}
    for name, shape in NETWORK["weights"].items():
        weights[name] = laid_out(torch.randn(shape) / math.sqrt(math.prod(shape[1:])))
    if RULE == "predict":
        with torch.inference_mode():
            return serve(repeating(lambda: forward(weights, x), batch))
    y = functional.one_hot(torch.arange(batch) % 10, LAYERS[-1]["shape"][0]).float()
    optimizer = torch.optim.AdamW([w.requires_grad_() for w in weights.values()], 1e-6, fused=True)

    def step():
        optimizer.zero_grad()
        (forward(weights, x) - y).square().sum().backward()
        optimizer.step()

    return serve(repeating(step, batch))


main()
