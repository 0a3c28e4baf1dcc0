"""The speed and memory of learning COIL-20 at batch 1, beside a plain PyTorch PCN-TA.

    python benchmarks/streams_speed.py --data coil-20 [--peer-python PYTHON] [--json]

Each network learns the first views of a few objects, with a reset between objects. One frame
comes first and is not timed, as it compiles. Each run has a process of its own, whose peak
resident memory is reported.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import diffpc_compiler as dpc
from diffpc_compiler.cli.datasets import Untrained
from diffpc_compiler.data.clips import read_clips
from diffpc_compiler.frontend import read_network

HERE = Path(__file__).parent
SMALL, FULL = (HERE.parent / "examples" / name for name in ("coil20.dpc", "coil20_full.dpc"))
PAPERS = ["schedule.cycles=50", "schedule.gamma=0.1"]
PEER_FRAMES = 4


def measure(network: Path, overrides: list[str], videos: Any) -> dict[str, float]:
    model = dpc.compile(network, set=overrides)
    stream, updates, right = model.stream(), 0, 0
    stream.step(videos[0, 0], 0)
    began, worked = time.perf_counter(), time.process_time()
    for label, video in enumerate(videos):
        stream.reset()
        for frame in video:
            right += int(stream.step(frame, label).argmax() == label)
            updates += stream.last.updates
    frames, peak = videos[..., 0, 0].size, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "steps": stream.last.steps,
        "frames_per_second": frames / (time.perf_counter() - began),
        "cpu_ms_per_frame": 1e3 * (time.process_time() - worked) / frames,
        "updates_per_frame": updates / frames,
        "online_accuracy": right / frames,
        "peak_gigabytes": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
    }


def measure_peer(python: str, video: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "frames.npy", video[: 1 + PEER_FRAMES])
        rate = str(read_network(FULL).settings.learn.lr)
        command = [python, HERE / "streams_torch.py", path, "--steps", "50", "--rate", rate]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="COIL-20's folder")
    parser.add_argument("--peer-python", help="an interpreter that has PyTorch")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    clips = read_clips(arguments.data, Untrained(read_network(SMALL))).train
    videos = np.array([[clip.frame(k) for k in range(64)] for clip in clips])
    runs = {
        "small": (SMALL, [], videos),
        "full": (FULL, [], videos[:3, :32]),
        "full, 50 steps": (FULL, PAPERS, videos[:2, :12]),
    }
    results = {}
    for name, run in runs.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            results[name] = process.submit(measure, *run).result()
    if arguments.peer_python:
        peer = results["PyTorch, 50 steps"] = measure_peer(arguments.peer_python, videos[0])
        for name in "full", "full, 50 steps":
            results[name]["speedup"] = (
                results[name]["frames_per_second"] / peer["frames_per_second"]
            )
    if arguments.json:
        return print(json.dumps(results))
    for name, figures in results.items():
        print(f"{name}: " + ", ".join(f"{value:.4g} {key}" for key, value in figures.items()))
    return None


if __name__ == "__main__":
    main()
