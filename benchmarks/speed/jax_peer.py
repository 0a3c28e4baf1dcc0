"""Float PC, backprop or inference as one jitted JAX program a batch: `jax_peer.py RULE JSON`.

The JSON is from `peers.describe`. The peer has every advantage that is not arithmetic: its one
batch is ready in memory as float32, channels last, and it draws no dropout masks, augments nothing
and checks nothing. Dense float kernels cost the same on any data, so the batch is random.
"""

import json
import math
import sys
from itertools import groupby

import jax
import jax.numpy as jnp
import optax
from worker import repeating, serve

RULE, NETWORK = sys.argv[1], json.loads(sys.argv[2])
INPUTS = [layer for layer in NETWORK["layers"] if layer["fed"]]
"""A delay is one more input to it, whose values it need not keep."""
LAYERS = [layer for layer in NETWORK["layers"] if not layer["fed"]]
HIDDEN, OUTPUT = LAYERS[:-1], LAYERS[-1]["name"]
QUEUED = 8
"""Steps are issued this many at a time, so that dispatch overlaps with the work."""


def pool(window, x):
    size, step = ((1, *window[key], 1) for key in ("kernel", "stride"))
    if size != step or any(window["padding"]):
        raise NotImplementedError("only windows that tile the image")
    (count, height, width, channels), (rows, columns) = x.shape, window["kernel"]
    x = x[:, : height - height % rows, : width - width % columns]
    x = x.reshape(count, height // rows, rows, width // columns, columns, channels)
    return x.max((2, 4)) if window["kind"] == "max" else x.mean((2, 4))


def drive(term, weights, x):
    x = pool(term["pool"], x) if term["pool"] else x
    if term["conv"]:
        padding, layout = [(p, p) for p in term["conv"]["padding"]], ("NHWC", "HWIO", "NHWC")
        kernel, stride = weights[term["weight"]], term["conv"]["stride"]
        return jax.lax.conv_general_dilated(x, kernel, stride, padding, dimension_numbers=layout)
    return x.reshape(len(x), -1) @ weights[term["weight"]] if term["weight"] else x


def prediction(layer, weights, states):
    def seen(name):
        rectified = any(each["name"] == name and each["rectified"] for each in HIDDEN)
        return jax.nn.relu(states[name]) if rectified else states[name]

    if not layer["terms"]:  # a latent
        return jnp.zeros((NETWORK["batch"], *layer["shape"]))
    total = weights[layer["name"]]
    for _, group in groupby(layer["terms"], lambda term: term["weight"] or id(term)):
        parts = list(group)  # those of a concat share a weight
        total += drive(parts[0], weights, jnp.concatenate([seen(p["source"]) for p in parts], -1))
    return total


def forward(weights, x):
    states = dict(x)
    for layer in LAYERS:
        states[layer["name"]] = prediction(layer, weights, states)
    return states


def pc(weights, x, y):
    primed, gamma = forward(weights, x), NETWORK["gamma"]
    hidden, clamped = {h["name"]: primed[h["name"]] for h in HIDDEN}, x | {OUTPUT: y}

    def predictions(weights, hidden):
        return {layer["name"]: prediction(layer, weights, hidden | clamped) for layer in LAYERS}

    def errors(hidden, predicted):
        return {name: (hidden | clamped)[name] - value for name, value in predicted.items()}

    def energy(weights, hidden):
        return sum(
            jnp.square(e).sum() for e in errors(hidden, predictions(weights, hidden)).values()
        )

    if RULE == "live" or not NETWORK["fixed"]:
        for _ in range(NETWORK["cycles"]):
            slopes = jax.grad(energy, 1)(weights, hidden)
            hidden = {name: h - gamma / 2 * slopes[name] for name, h in hidden.items()}
        return jax.grad(energy)(weights, hidden)
    predicted, pull_back = jax.vjp(predictions, weights, hidden)
    for _ in range(NETWORK["cycles"]):
        own = errors(hidden, predicted)
        pulls = pull_back(own)[1]
        hidden = {name: h + gamma * (pulls[name] - own[name]) for name, h in hidden.items()}
    return jax.tree.map(jnp.negative, pull_back(errors(hidden, predicted))[0])


def backprop(weights, x, y):
    return jax.grad(lambda w: jnp.square(forward(w, x)[OUTPUT] - y).sum() / 2)(weights)


def main():
    key, batch = jax.random.key(0), NETWORK["batch"]
    shapes = {layer["name"]: layer["shape"] for layer in INPUTS}
    x = {name: jax.random.uniform(key, (batch, *s[1:], s[0])) for name, s in shapes.items()}
    y = jax.nn.one_hot(jnp.arange(batch) % 10, LAYERS[-1]["shape"][0])
    weights = {layer["name"]: jnp.zeros(layer["shape"][0]) for layer in LAYERS}
    for name, (outputs, inputs, *kernel) in NETWORK["weights"].items():
        values = jax.random.normal(key, (*kernel, inputs, outputs))
        weights[name] = values / math.sqrt(inputs * math.prod(kernel))
    if RULE == "predict":
        predict = jax.jit(lambda weights, x: forward(weights, x)[OUTPUT])
        return serve(repeating(lambda: predict(weights, x).block_until_ready(), batch))
    rule = backprop if RULE == "backprop" else pc
    optimizer = optax.adamw(1e-6) if NETWORK["adam"] else optax.sgd(1e-9)

    def learn(weights, moments, x, y):
        updates, moments = optimizer.update(rule(weights, x, y), moments, weights)
        return optax.apply_updates(weights, updates), moments

    step, state = jax.jit(learn, donate_argnums=(0, 1)), [weights, optimizer.init(weights)]

    def steps():
        for _ in range(QUEUED):
            state[:] = step(*state, x, y)
        jax.block_until_ready(state)

    return serve(repeating(steps, QUEUED * batch))


main()
