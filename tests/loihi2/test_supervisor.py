"""Whatever goes wrong, Lava ends, with a message and with nothing left behind."""

import gc
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.errors import RunError
from diffpc_compiler.ir import PHASES
from diffpc_compiler.testing import Case
from diffpc_loihi2.runtime.supervisor import allow_more_files

NET = "input x: 3\nlayer h = relu(dense(x, 4))\noutput y = dense(h, 2)\n"
X = np.full((1, 3), 0.5)
PRELUDE = f"""
import numpy as np, diffpc_compiler as dpc
model, x = dpc.compile({NET!r}, "loihi2"), np.full((1, 3), 0.5)
"""


def members(group):
    """The live processes of a group."""
    if not Path("/proc").exists():
        found = subprocess.run(["pgrep", "-g", str(group)], capture_output=True, text=True)
        return sorted(map(int, found.stdout.split()))
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, its_group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        found += [int(stat.parent.name)] * (int(its_group) == group and state != "Z")
    return sorted(found)


def assert_ends(group):
    for _ in range(3000):
        if not members(group):
            return
        time.sleep(0.01)
    pytest.fail(f"{members(group)} are still running")


def started(model):
    model.predict(X)
    return model.engine.machine.session.pid


def test_one_start_serves_many_runs_and_a_stop_leaves_nothing():
    model, counts = dpc.compile(NET, "loihi2"), set()
    for _ in range(3):
        group = started(model)
        model.relax(X, [1])
        assert started(model) == group
        assert len(members(group)) > 6
        if (maps := Path(f"/proc/{group}/maps")).exists():
            assert "/psm_" not in maps.read_text()  # named shared memory
        model.close()
        with pytest.raises(ProcessLookupError):  # not even a zombie
            os.killpg(group, 0)
        counts.add(len(list(Path("/dev/fd").iterdir())))
    assert len(counts) == 1


def test_a_model_that_is_dropped_stops_its_network_and_no_other():
    first, second = (dpc.compile(NET, "loihi2") for _ in range(2))
    groups = started(first), started(second)
    del first
    gc.collect()
    assert not members(groups[0])
    with second:
        assert started(second) == groups[1]


def test_a_worker_of_a_pool_runs_a_network_of_its_own():
    def work(line):
        with model:
            line.send((started(model), model.predict(X)))

    context, (ours, theirs) = multiprocessing.get_context("fork"), multiprocessing.Pipe()
    with dpc.compile(NET, "loihi2") as model, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
        group, worker = started(model), context.Process(target=work, args=[theirs], daemon=True)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
        its_group, outputs = ours.recv()
        assert its_group != group == started(model)
        np.testing.assert_array_equal(outputs, model.predict(X))


def test_an_exception_in_a_model_is_reported_and_lava_starts_again():
    with dpc.compile(NET, "loihi2") as model:
        model.engine.machine.compiled.modules["layer_1_h"].UnitsModel._relax = lambda *_: 1 // 0
        group, before = started(model), model.predict(X)
        with pytest.raises(RunError, match="Lava failed with ZeroDivisionError"):
            model.relax(X, [0])
        assert not members(group)
        np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("victim", ["supervisor", "actor"])
def test_a_killed_process_is_reported(victim):
    with dpc.compile(NET, "loihi2") as model:
        group = started(model)
        os.kill(
            group if victim == "supervisor" else max(set(members(group)) - {group}), signal.SIGKILL
        )
        with pytest.raises(RunError, match="killed"):
            model.relax(X.repeat(1000, 0), [0] * 1000)
        assert_ends(group)


def test_an_interrupt_keeps_what_the_synapses_have_learnt(monkeypatch):
    from diffpc_loihi2.runtime import supervisor

    def interrupt(*arguments):
        monkeypatch.undo()
        raise KeyboardInterrupt

    def learnt(target):
        case = Case(NET + "schedule cyclic(n=3, cycles=2)\nlearn local(lr=0.1)\n")
        engine = case.engine(target)
        before = engine.weights()
        engine.run(case.batch, PHASES)
        engine.machine.adapt(2**64 - 1, 256)
        if target == "loihi2":
            monkeypatch.setattr(supervisor, "wait", interrupt)
            with pytest.raises(KeyboardInterrupt):
                engine.run(case.batch, PHASES)
            assert engine.machine.session is None
        result = dict(engine.machine.stored()), engine.predict(case.batch)
        engine.close()
        assert (
            result[0]["y.bias"] * engine.formats.weights["y.bias"].step != before["y.bias"]
        ).all()
        return result

    np.testing.assert_equal(learnt("loihi2"), learnt("reference"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_lava_ends_with_its_host(number):
    code = f"""
import multiprocessing, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
multiprocessing.set_start_method("spawn")  # which Lava's own import cannot bear
{PRELUDE}
model.predict(x)
print(model.engine.machine.session.pid, multiprocessing.get_start_method(), flush=True)
while True:
    model.relax(x, [0])
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **pipes) as host:
        try:
            group, method = host.stdout.readline().split()
            os.killpg(host.pid, number)  # as a terminal does
            _, errors = host.communicate(timeout=60)
        finally:
            host.kill()
    assert method == "spawn"
    assert errors.count("Traceback") == (number == signal.SIGINT)
    assert_ends(int(group))


def test_too_few_file_descriptors_is_an_error_unless_the_limit_can_be_raised():
    code = f"""{PRELUDE}
import resource
model.predict(x)
for limits in [(24, 256), (40, 40), (24, 24), (12, 12), (6, 6)]:
    model.close()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    try:
        print(model.predict(x).shape)
    except dpc.DiffPCError as error:
        print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=300
    )
    first, *rest = result.stdout.splitlines()
    assert (first, result.stderr) == ("(1, 2)", "")
    assert ["ulimit -n" in line for line in rest] == [True] * 4, rest


@pytest.mark.parametrize(
    ("soft", "hard", "most", "reached"),
    [
        (256, resource.RLIM_INFINITY, 24_576, 10_240),  # as on macOS
        (20_000, resource.RLIM_INFINITY, 24_576, 20_000),
        (1024, 4096, 4096, 4096),
    ],
)
def test_the_limit_on_open_files_rises_as_far_as_it_may(monkeypatch, soft, hard, most, reached):
    limits = [soft, hard]

    def set_limits(kind, wanted):
        if not 0 <= wanted[0] <= most:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda kind: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_limits)
    allow_more_files()
    assert limits == [reached, hard]
