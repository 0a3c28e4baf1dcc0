"""How often a pretrained ResNet-18 picks PyTorch's class once it is imported with 8-bit weights.

    pip install torch timm onnxscript ".[onnx]"
    python benchmarks/interop_resnet.py --data cifar-10

The images are CIFAR-10's, scaled to 128×128. The import is calibrated on training images, or on
none, and is scored on the first test images.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import timm
import torch
from interop_common import diffpc, share

import diffpc_compiler as dpc
from diffpc_compiler.data import load

MODEL, SIDE, CALIBRATION = "timm/resnet18.a1_in1k", 128, 256
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
RANGE = (-2.2, 2.7)


def prepared(images: np.ndarray) -> torch.Tensor:
    x = torch.tensor(images) / 255
    x = x.permute(0, 3, 1, 2) if x.shape[-1] == 3 else x
    return (torch.nn.functional.interpolate(x, SIDE, mode="bilinear") - MEAN) / DEVIATION


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", default="cifar-10")
    parser.add_argument("--images", type=int, default=200, help="test images to score on")
    parser.add_argument("--target", default="numba")
    options = parser.parse_args()
    data = load(options.data)
    train, test = prepared(data.train.x[:CALIBRATION]), prepared(data.test.x[: options.images])
    network = timm.create_model(f"hf_hub:{MODEL}", pretrained=True).eval()
    with torch.no_grad():
        logits = network(test).numpy()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        torch.onnx.export(network, (train[:2],), folder / "net.onnx", verbose=False)
        np.savez(folder / "train.npz", x_train=train.numpy(), y_train=data.train.y[:CALIBRATION])
        for run, flags in ("calibrated", ["--data", folder / "train.npz"]), ("no data", []):
            start, saved = time.perf_counter(), folder / f"{run}.safetensors"
            flags += ["--input-range", *RANGE, "-o", saved.with_suffix(".dpc")]
            diffpc("import", folder / "net.onnx", *flags)
            print(f"{run}: imported in {time.perf_counter() - start:.0f} s")
            for target in "float", options.target:
                model = dpc.load(saved, target)
                agreement = share(model.predict(test).argmax(1), logits.argmax(1))
                print(f"  {target}: {agreement} agree with PyTorch", flush=True)
            formats = [model.formats.weights[name] for name in model.network.weight_shapes()]
            count = sum(model.weights[name].size for name in model.network.weight_shapes())
            bits = max(format.bits for format in formats)
            print(f"  {count:,} weights of {bits} bits, in {len(formats)} tensors")


if __name__ == "__main__":
    main()
