"""The start of an emitted package's README, with the calls that suit its network."""

from collections.abc import Sequence

from diffpc_compiler.network import Architecture, Layer

README = """\
# A compiled DiffPC network

This is `network.dpc` with its weights, compiled for the `{target}` target. It runs from any folder.

```sh
{commands}
```

```python
from simulator import load

with load() as network:
{calls}
```

"""
FRAMES = "Rows that share an id are frames, in order. Each call starts with no past."
NO_INPUT = "It has no input, so it predicts nothing. Its samples are values of its outputs."
LATENTS = "A prediction takes each latent as 0. Only relaxing moves them."
COMMENT_COLUMN = 40


def readme(network: Architecture, target: str) -> str:
    x, y = _file("x", network.inputs), _file("y", network.outputs)
    option, keyword = (" --sequence ids.npy", ", sequence=ids") if network.delays else ("", "")
    commands = {"python run.py": "a few random inputs, to see that it works"}
    calls = {}
    if network.inputs:
        outputs = _file("outputs", network.outputs)
        commands[f"python run.py {x}{option} -o {outputs}"] = "predict"
        commands[f"python run.py {x}{option} --labels {y}"] = "and print the accuracy"
        calls[f"    outputs = network.predict(x{keyword})"] = "in the units that it was trained on"
    else:
        commands[f"python run.py {y}{option} -o latents.npz"] = "the latents of these samples"
    relax = f"    states = network.relax({'x' if network.inputs else None}, y{keyword})"
    calls[relax] = "each layer's x_T after one iteration"
    notes = [
        *_named("`x` is a dict", "inputs", network.inputs),
        *_named("`y` and the predictions are dicts", "outputs", network.outputs),
        *[FRAMES] * bool(network.delays),
        *[LATENTS if network.inputs else NO_INPUT] * network.has_latents,
    ]
    text = README.format(target=target, commands=_commented(commands), calls=_commented(calls))
    return text + "".join(f"{note}\n\n" for note in notes)


def _file(stem: str, layers: Sequence[Layer]) -> str:
    return f"{stem}.npz" if len(layers) > 1 else f"{stem}.npy"


def _named(subject: str, role: str, layers: Sequence[Layer]) -> list[str]:
    names = ", ".join(f"`{layer.name}` {list(layer.shape)}" for layer in layers)
    return [f"Its {role} are {names}. {subject} by those names, as is a `.npz` file."] * (
        len(layers) > 1
    )


def _commented(lines: dict[str, str]) -> str:
    width = max(COMMENT_COLUMN, 2 + max(map(len, lines)))
    return "\n".join(f"{line:<{width}}# {comment}" for line, comment in lines.items())
