"""Kill `diffpc train` at random moments, resume it, and compare with an unbroken run.

    python benchmarks/kills.py [--kills 50]

A checkpoint counts as finished once the command has printed its epoch's line. Small epochs make
saving a large share of the time, so that many kills land in a save.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import diffpc_compiler as dpc
from diffpc_compiler.storage.run_files import checkpoint_path

NETWORK = Path(__file__).parents[1] / "examples" / "digits.dpc"
EPOCHS = 40


def start(output: Path) -> subprocess.Popen[str]:
    command = [sys.executable, "-c", "from diffpc_compiler.cli import diffpc; diffpc()", "train"]
    command += [str(NETWORK), "--data", "digits", "--epochs", str(EPOCHS), "--validation", "0.1"]
    command += ["-o", str(output), "--resume"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def epochs_in(lines: str) -> list[int]:
    return [int(number) for number in re.findall(r"^epoch (\d+):", lines, re.MULTILINE)]


def time_an_epoch(output: Path) -> float:
    """Train unbroken. The time includes the checkpoint."""
    with start(output) as run:
        assert run.stderr
        times = [time.perf_counter() for line in run.stderr if epochs_in(line)]
    if run.returncode:
        sys.exit("the unbroken run failed")
    return (times[-1] - times[0]) / (EPOCHS - 1)


def kill_after(output: Path, seconds: float) -> tuple[bool, int]:
    """Timed from the first line. Returns whether it came in time, and the last epoch shown."""
    with start(output) as run:
        assert run.stderr
        said = run.stderr.readline()
        time.sleep(seconds)
        run.kill()
        said += run.stderr.read()
    if run.returncode > 0:
        sys.exit(f"a resumed run failed:\n{said}")
    return run.returncode < 0, max(epochs_in(said), default=0)


def epochs_saved(output: Path) -> int:
    """Opening a file checks its checksum, so a torn one ends the benchmark."""
    paths = [path for path in (output, checkpoint_path(output)) if path.exists()]
    return max((len(dpc.load(path, "float").history) for path in paths), default=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    wanted, chance = parser.parse_args().kills, random.Random(0)
    kills = lost = runs = matched = 0
    with tempfile.TemporaryDirectory() as name:
        unbroken = Path(name) / "unbroken.safetensors"
        epoch = time_an_epoch(unbroken)
        while kills < wanted:
            output, known = Path(name) / f"run{runs}.safetensors", 0
            while kills < wanted and not output.exists():
                was_killed, shown = kill_after(output, chance.uniform(0, 8 * epoch))
                saved = epochs_saved(output)
                kills += was_killed and not output.exists()
                lost, known = lost + (saved < max(known, shown)), saved
            start(output).communicate()
            runs, matched = runs + 1, matched + (output.read_bytes() == unbroken.read_bytes())
        torn = len(list(Path(name).glob(".*.tmp")))
    print(f"{kills} kills during training, {torn} of them while a file was being written")
    print(f"{lost} finished checkpoints lost")
    print(f"{matched} of {runs} broken runs ended with the bytes of the unbroken one")
    sys.exit(lost > 0 or matched < runs)


if __name__ == "__main__":
    main()
