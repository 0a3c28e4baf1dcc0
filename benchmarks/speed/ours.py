"""Our side of one case: `python ours.py NUMBER DATA`. Every check stays on."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from itertools import cycle
from pathlib import Path

import numpy as np
from cases import CASES, Case
from worker import repeating, serve

import diffpc_compiler as dpc
from diffpc_compiler.data import load, load_for
from diffpc_compiler.data.clips import read_clips

DIFFPC = Path(sys.executable).with_name("diffpc")
Round = Callable[[], float]


def new_model(case: Case) -> dpc.Model:
    return dpc.compile(case.source, set=case.overrides, passes=case.passes)


def training(case: Case, data: str, scratch: Path) -> Round:
    """The whole call of `fit`, from new weights. A shorter one first fills the compile cache."""
    samples = load_for(new_model(case), data).train
    x, y = samples.x[: case.samples], samples.y[: case.samples]
    epochs, few = case.samples // len(x), slice(80 * case.batch)
    ids = samples.sequence
    ids, first = (None, None) if ids is None else (ids[: case.samples], ids[few])
    new_model(case).fit(x[few], y[few], sequence=first, epochs=1, progress=False)

    def through_the_api() -> float:
        model, began = new_model(case), time.perf_counter()
        model.fit(x, y, sequence=ids, epochs=epochs, progress=False)
        return epochs * len(x) / (time.perf_counter() - began)

    def through_the_command() -> float:
        (file := scratch / "net.dpc").write_text(str(case.source))
        settings = [f"--set={key}={value}" for key, value in case.overrides.items()]
        command = [DIFFPC, "train", file, "--data", data, f"--epochs={epochs}", "--json", *settings]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        return json.loads(output)["samples_per_second"]

    return through_the_command if case.interface == "CLI" else through_the_api


def predicting(case: Case, data: str, scratch: Path) -> Round:
    """Calls of `predict` on a trained model, each with other images than the last."""
    dataset, model = load(data), new_model(case)
    model.fit(dataset.train.x[: case.samples], dataset.train.y[: case.samples], epochs=1)
    if case.interface == "emitted":
        model.emit(scratch / "emitted")
        sys.path.insert(0, str(scratch / "emitted"))
        model = import_module("simulator").load()
    x = dataset.test.x[:8192]
    x = x / np.float32(255) if case.as_floats else x
    batches = cycle(np.split(x, len(x) // case.batch))
    return repeating(lambda: model.predict(next(batches)), case.batch)


def streaming(case: Case, data: str, scratch: Path) -> Round:
    clips = read_clips(data, new_model(case)).train
    videos = [[clip.frame(k) for k in range(case.samples // len(clips))] for clip in clips]

    def one_round() -> float:
        stream = new_model(case).stream()
        stream.step(videos[0][0], 0)
        began = time.perf_counter()
        for label, video in enumerate(videos):
            stream.reset()
            for frame in video:
                stream.step(frame, label)
        return case.samples / (time.perf_counter() - began)

    return one_round


if __name__ == "__main__":
    chosen = CASES[int(sys.argv[1])]
    prepare = {"train": training, "predict": predicting, "stream": streaming}[chosen.work]
    with tempfile.TemporaryDirectory() as folder:
        serve(prepare(chosen, sys.argv[2], Path(folder)))
