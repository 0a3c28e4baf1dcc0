"""What the benchmarks of imports and exports share."""

import subprocess
import sys

import numpy as np


def diffpc(*arguments: object) -> None:
    command = [sys.executable, "-c", "from diffpc_compiler.cli import diffpc; diffpc()"]
    subprocess.run([*command, *map(str, arguments)], check=True)


def share(first: np.ndarray, second: np.ndarray) -> str:
    return f"{np.mean(first == second):.2%}"
