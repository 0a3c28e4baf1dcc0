"""The command line of an emitted package."""

import argparse
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from diffpc_compiler.errors import DataError, DiffPCError
from diffpc_compiler.runtime.simulation import Simulation
from diffpc_compiler.support.console import spell_out_symbols
from diffpc_compiler.support.files import write_atomically

DEMONSTRATION = 4


def run_command(load: Callable[[], Simulation]) -> int:
    spell_out_symbols()
    parser = argparse.ArgumentParser(description="Run this compiled DiffPC network.")
    parser.add_argument("inputs", nargs="?", type=Path, help="a .npy file (default: random inputs)")
    parser.add_argument("--labels", type=Path, help="a .npy file to score the outputs against")
    parser.add_argument("--sequence", type=Path, help="a .npy file with each row's sequence id")
    parser.add_argument("-o", "--output", type=Path, help="a new .npy file for the outputs")
    options = parser.parse_args()
    try:
        if options.output and options.output.exists():
            raise DataError(f"{options.output} exists; remove it, or choose another name")
        x = _read(options.inputs) if options.inputs else None
        with load() as simulation:
            vocabulary, preparation = simulation.intake
            if x is None:
                x = preparation.noise(np.random.default_rng(0), DEMONSTRATION)
            ids = _read(options.sequence) if options.sequence else None
            if options.inputs is None:
                ids = np.zeros(DEMONSTRATION)
            primed = simulation.prime(x, ids)
            outputs = preparation.answers(primed).reshape(-1, *simulation.network.output.shape)
        if options.output:
            np.save(buffer := io.BytesIO(), outputs)
            write_atomically(options.output, buffer.getvalue())
        if options.labels:
            y = preparation.targets(vocabulary.targets(_read(options.labels)), len(outputs))
            print(preparation.score(primed, y))
        elif not options.output:
            np.savetxt(sys.stdout, outputs.reshape(len(outputs), -1), fmt="%.9g", delimiter=",")
    except DiffPCError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _read(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise DataError(f"cannot read {path} as a .npy file: {error}") from None
