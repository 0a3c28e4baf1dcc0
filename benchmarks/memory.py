"""The peak memory and the speed of training with a large batch, on random images.

python benchmarks/memory.py examples/mnist_s.dpc --batch 30000 [--whole]
"""

import argparse
import resource
import sys
import zlib

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.backend import parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network")
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--target", default="numba")
    parser.add_argument("--whole", action="store_true", help="do not run a batch in parts")
    options = parser.parse_args()
    if options.whole:
        parts.FEWEST_SAMPLES = options.batch
    settings = {"learn.batch": options.batch, "learn.lr": 1e-4}
    model = dpc.compile(options.network, options.target, set=settings)
    random, count = np.random.default_rng(0), 2 * options.batch
    x = random.integers(256, size=(count, *model.network.input.shape), dtype=np.uint8)
    y = random.integers(model.network.output_size, size=count)
    seconds = min(epoch.seconds for epoch in model.fit(x, y, epochs=3, check=False))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
    checksum = zlib.crc32(b"".join(w.tobytes() for w in model.setup.parameters.values()))
    print(f"peak {peak:,.0f} MiB, {count / seconds:,.0f} samples a second, CRC {checksum:08x}")


if __name__ == "__main__":
    main()
