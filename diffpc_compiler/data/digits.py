"""The built-in `digits`. See digits.NOTICE for their credit and licence."""

from importlib.resources import files

import numpy as np

from diffpc_compiler.data.samples import Dataset, Samples
from diffpc_compiler.data.splitting import split

_FULL_INK = np.float32(16)


def read_digits(only_test: bool) -> Dataset:
    with (files("diffpc_compiler.data") / "digits.npz").open("rb") as file, np.load(file) as arrays:
        samples = Samples(arrays["x"] / _FULL_INK, arrays["y"].astype(np.int64))
    train, test = split(samples, 0.2, seed=0)
    return Dataset(None if only_test else train, test)
