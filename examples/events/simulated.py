"""Recordings of a simulated event camera, for when no data set can be downloaded."""

import numpy as np
import tonic

from diffpc_compiler.data import load

DIRECTIONS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
CONTRAST = 0.25
"""The change of brightness at which a pixel sends an event."""
NOISE = 0.1
"""The chance that a pixel sends one for no reason, while the digit moves by a pixel."""


class MovingDigits:
    """Handwritten digits that drift right, down, left or up. The label is the direction.

    Like a data set of Tonic's, it gives `(transform(events), label)`. A recording has its own
    start, speed and length. The scene wraps round, so that no place tells of a direction.
    """

    sensor_size = (32, 32, 2)
    classes = ("right", "down", "left", "up")

    def __init__(self, *, train, transform):
        digits = load("digits")
        self.images = (digits.train if train else digits.test).x.reshape(-1, 8, 8)
        self.train, self.transform = train, transform

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        random = np.random.default_rng([self.train, index])
        label = index % len(DIRECTIONS)
        scene = np.pad(np.kron(self.images[index], np.ones((2, 2))), (0, 16))
        start, way = random.integers(32, size=2), np.array(DIRECTIONS[label])
        steps, microseconds = random.integers(10, 25), random.integers(20_000, 35_000)
        views = [np.roll(scene, start + step * way, (0, 1)) for step in range(steps + 1)]
        changes = np.diff(np.floor(np.array(views) / CONTRAST), axis=0)
        changes += random.choice([-1, 0, 1], changes.shape, p=[NOISE / 2, 1 - NOISE, NOISE / 2])
        step, y, x = np.nonzero(changes)
        t = (step + random.random(len(step))) * microseconds
        events = tonic.io.make_structured_array(x, y, t, changes[step, y, x] > 0)
        return self.transform(np.sort(events, order="t")), label
