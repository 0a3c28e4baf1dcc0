"""A PyTorch CNN into DiffPC and out again, checked by the tools on either side.

    pip install "torch==2.9.*" onnxscript onnxruntime sinabs norse snntorch ".[onnx,nir]"
    python benchmarks/interop.py --data fashion-mnist

It trains a small CNN with cross-entropy, exports it with both of PyTorch's exporters, and
imports each. The last is trained further by DiffPC, and exported to ONNX Runtime and,
through NIR, to Sinabs, Norse and snnTorch.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nir
import norse.torch
import numpy as np
import onnxruntime
import sinabs
import torch
from interop_common import diffpc, share
from snntorch.import_nir import import_from_nir
from torch import nn

import diffpc_compiler as dpc
from diffpc_compiler.data import load


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 10)),
    )


def trained(x: torch.Tensor, y: torch.Tensor, saved: Path, epochs: int = 3) -> nn.Module:
    torch.manual_seed(0)
    network = cnn()
    if saved.exists():
        network.load_state_dict(torch.load(saved, weights_only=True))
        return network.eval()
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(128)]
    optimizer = torch.optim.AdamW(network.parameters(), 3e-3)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        optimizer.step()
        decay.step()
    torch.save(network.state_dict(), saved)
    return network.eval()


@torch.no_grad()
def in_sinabs(path: Path, x: torch.Tensor, batch: int = 20) -> np.ndarray:
    """The class whose output adds up to the most, with the image held at the input."""
    graph = nir.read(path)
    steps, classes = int(graph.metadata["steps"]), []
    network = sinabs.from_nir(graph, num_timesteps=steps)
    for images in x.split(batch):
        sinabs.reset_states(network)
        outputs = network(images.repeat_interleave(steps, 0))[0]
        classes.append(outputs.reshape(len(images), steps, -1).sum(1).argmax(1))
    return torch.cat(classes).numpy()


@torch.no_grad()
def stepped(read: Callable[[nir.NIRGraph], nn.Module], path: Path, x: torch.Tensor) -> np.ndarray:
    """The same in a reader that takes one time step a call, and hands back its state."""
    graph, classes = nir.read(path), []
    for images in x.split(100):
        network, state, total = read(graph), None, 0
        for _ in range(int(graph.metadata["steps"])):
            outputs, state = network(images, state)
            total = total + outputs
        classes.append(total.argmax(1))
    return torch.cat(classes).numpy()


READERS = {
    "Sinabs": ("standard", in_sinabs),
    "Norse": ("standard", partial(stepped, norse.torch.from_nir)),
    "snnTorch": ("snntorch", partial(stepped, import_from_nir)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="fashion-mnist")
    parser.add_argument("--epochs", type=int, default=2, help="of training by DiffPC")
    parser.add_argument("--spiking", type=int, default=10_000, help="test images for NIR")
    parser.add_argument("--keep", type=Path, help="a file that keeps the CNN between runs")
    options = parser.parse_args()
    data = load(options.data)
    x, test = (torch.tensor(p.x).reshape(-1, 1, 28, 28) / 255 for p in (data.train, data.test))
    labels = data.test.y

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        network = trained(x, torch.tensor(data.train.y).long(), options.keep or folder / "cnn.pt")
        with torch.no_grad():
            expected = torch.cat([network(part) for part in test.split(500)]).argmax(1).numpy()
        print(f"PyTorch: {share(expected, labels)} right")

        for exporter, flags in ("torchscript", []), ("dynamo", ["--data", options.data]):
            stem, dynamo = folder / exporter, exporter == "dynamo"
            torch.onnx.export(network, (test[:2],), f"{stem}.onnx", dynamo=dynamo, verbose=False)
            diffpc("import", f"{stem}.onnx", *flags)
            model = dpc.compile(f"{stem}.dpc", weights=f"{stem}.safetensors")
            agreement = share(model.predict(test).argmax(1), expected)
            print(f"{' '.join([exporter, *flags[:1]])}: {agreement} agree with PyTorch at 8 bits")
            for epoch in model.fit(x, data.train.y, epochs=options.epochs):
                print(f"  epoch {epoch.number} of DiffPC: train {epoch.train}")
            print(f"  then {share(model.predict(test).argmax(1), labels)} right", flush=True)

        model.save(saved := folder / "trained.safetensors")
        outputs = dpc.load(saved, "float").predict(test)
        diffpc("export", saved, "--format", "onnx")
        session = onnxruntime.InferenceSession(saved.with_suffix(".onnx"))
        found = session.run(None, {session.get_inputs()[0].name: test.numpy()})[0]
        print(f"ONNX Runtime: at most {np.abs(found - outputs).max():.1e} from float")

        for name, (reader, run) in READERS.items():
            if not (path := folder / f"{reader}.nir").exists():
                flags = ["--data", options.data, "--reader", reader, "-o", path]
                diffpc("export", saved, "--format", "nir", *flags)
            classes = run(path, test[: options.spiking])
            agreement = share(classes, outputs[: len(classes)].argmax(1))
            print(f"{name}: {agreement} of {len(classes):,} agree with float", flush=True)


if __name__ == "__main__":
    main()
