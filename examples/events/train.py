"""Train `motion.dpc` on event-camera recordings, which Tonic turns into frames."""

import argparse
import re
from pathlib import Path

import numpy as np
import tonic
from simulated import MovingDigits
from tonic import transforms

import diffpc_compiler as dpc

SIDE = 16
MICROSECONDS = 50_000


def to_frames(sensor_size):
    """With both polarities, one frame would show the way: an edge brightens ahead of itself."""
    return transforms.Compose(
        [
            transforms.MergePolarities(),
            transforms.Downsample(sensor_size=sensor_size, target_size=(SIDE, SIDE)),
            transforms.ToFrame((SIDE, SIDE, 1), time_window=MICROSECONDS),
        ]
    )


def rows(dataset):
    """All recordings' frames end to end, a label for each recording, and each frame's id."""
    recordings, labels = zip(*(dataset[index] for index in range(len(dataset))), strict=True)
    ids = np.arange(len(recordings)).repeat([len(frames) for frames in recordings])
    return np.concatenate(recordings), np.array(labels), ids


def without_delays(text):
    """The same weights, less the loop's, with the present frame in place of each earlier one."""
    text = text.replace(" + dense(delay(memory, 1), 32)", "")
    return re.sub(r"delay\((\w+), \d+\)", r"\1", text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gestures", metavar="FOLDER", help="use DVS Gesture, downloaded to here")
    parser.add_argument("--no-delay", action="store_true", help="see one frame at a time")
    parser.add_argument("--target", default="numba")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--set", nargs="+", default=[], help="settings, such as learn.epochs=2")
    options = parser.parse_args()

    kind = tonic.datasets.DVSGesture if options.gestures else MovingDigits
    folder, transform = [options.gestures] if options.gestures else [], to_frames(kind.sensor_size)
    x, y, ids = rows(kind(*folder, train=True, transform=transform))
    test_x, test_y, test_ids = rows(kind(*folder, train=False, transform=transform))
    lengths = np.bincount(ids)
    print(f"{len(y):,} recordings of {lengths.min()} to {lengths.max()} frames")

    text = Path(__file__).with_name("motion.dpc").read_text(encoding="utf-8")
    text = without_delays(text) if options.no_delay else text
    changes = [f"label.units={len(kind.classes)}", *options.set]
    for seed in options.seeds:
        with dpc.compile(text, options.target, seed=seed, set=changes) as model:
            model.fit(x, y, sequence=ids)
            score = model.evaluate(test_x, test_y, sequence=test_ids, per_sequence=True)
        print(f"seed {seed}: {score.accuracy:.1%} of {score.samples} test recordings")


if __name__ == "__main__":
    main()
