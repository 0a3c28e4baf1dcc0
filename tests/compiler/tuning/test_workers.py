"""Trials in other processes, and what happens when those die."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import LocalCluster

from diffpc_compiler import DiffPCError, TuneError
from diffpc_compiler.tuning import cluster, journal
from diffpc_compiler.tuning.runner import TrialRunner

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these kill with POSIX signals")
SABOTAGE = "+sabotage.py:Sabotage"
LOOPBACK = "127.0.0.1"
HANGING_STUDY = [
    "-c",
    "from diffpc_compiler.cli import diffpc; diffpc()",
    *f"tune net.dpc --data digits --search schedule.n=3,7 --workers 2 --passes {SABOTAGE}".split(),
]
SCRIPT = """
import numba
import numpy as np
import diffpc_compiler as dpc
from diffpc_compiler.passes import Pass

class Threads(Pass):
    name = "threads"

    def apply(self, graph):
        raise dpc.CompileError(f"{numba.config.NUMBA_NUM_THREADS} threads")

x, y = np.zeros((50, 64)), np.arange(50) % 10
study = dpc.tune("net.dpc", x, y, search="schedule.n=3", passes=[Threads()], workers=2)
print(study.trials[0].error)
"""


@contextmanager
def running(*arguments, **options):
    """A Python process, whose whole group is killed afterwards."""
    with subprocess.Popen([sys.executable, *arguments], start_new_session=True, **options) as child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def scheduler():
    options = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "protocol": "tcp"}
    with LocalCluster(n_workers=0, scheduler_port=0, silence_logs=50, **options) as local:
        yield local


def worker(scheduler, folder, *more, **options):
    """Its working folder is empty, so it cannot see the client's files by their names."""
    folder.mkdir()
    where = ["--host", LOOPBACK, "--dashboard-address", f"{LOOPBACK}:0", "--no-dashboard"]
    command = ["-m", "distributed.cli.dask_worker", scheduler.scheduler_address, *where]
    command += ["--nthreads", "1", "--local-directory", folder, *more]
    return running(*command, cwd=folder, stderr=subprocess.DEVNULL, **options)


def check_deaths_are_survived(tune, **where):
    study = tune(search="schedule.n=3..6", passes=SABOTAGE, **where)
    assert study.trials[:3] == tune(search="schedule.n=3..5").trials
    assert "3 workers died" in study.trials[3].error
    assert sorted(Path("killed").read_text().split()) == ["5", "6", "6", "6"]


def test_local_workers_are_replaced(tune):
    check_deaths_are_survived(tune, workers=2)


def test_the_data_is_sent_once_to_each_local_worker(tune, monkeypatch):
    sent = []

    def note(runner):
        sent.append(runner)
        return vars(runner)

    monkeypatch.setattr(TrialRunner, "__getstate__", note, raising=False)
    study = tune(search="schedule.n=3..6", target="float", workers=2)
    assert all(trial.outcome for trial in study.trials)
    assert len(sent) == 2


def test_a_worker_that_dies_while_idle_is_replaced(tune, monkeypatch):
    add, others = journal.Journal.add, set(psutil.Process().children())

    def add_and_kill(self, trial):
        add(self, trial)
        for child in set(psutil.Process().children()) - others:
            if "LokyProcess" in " ".join(child.cmdline()):
                child.kill()
                wait_until(lambda child=child: not child.is_running())

    monkeypatch.setattr(journal.Journal, "add", add_and_kill)
    test = tune.keywords["x"], tune.keywords["y"]
    study = tune(search="schedule.n=3", test=test, target="float", workers=2)
    assert study.final.outcome


def test_a_script_needs_no_main_guard_and_may_define_a_pass(tune):
    Path("script.py").write_text(SCRIPT)
    env = os.environ | {"NUMBA_NUM_THREADS": "6"}
    done = subprocess.run([sys.executable, "script.py"], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3 threads\n", "")


def test_ctrl_c_stops_the_workers_with_no_traceback(tune):
    Path("hang").touch()
    with running(*HANGING_STUDY, stderr=subprocess.PIPE, text=True) as study:
        wait_until(Path("hang").read_text)
        os.killpg(study.pid, signal.SIGINT)
        *earlier, last = study.communicate(timeout=120)[1].splitlines()
        assert not psutil.pid_exists(int(Path("hang").read_text()))
    assert study.returncode == 130
    assert last.startswith("stopped. To go on")
    assert all(line.startswith(("running", "trial")) for line in earlier)


def test_a_cluster_outlives_all_the_workers_that_held_the_data(
    tune, scheduler, tmp_path, monkeypatch
):
    sent = []

    def note(payload):  # the scheduler, which is in this process too, has copies of its own
        sent.append(np.shares_memory(payload._runner.training.x, tune.keywords["x"]))
        return vars(payload)

    monkeypatch.setattr(cluster._Payload, "__getstate__", note, raising=False)
    with worker(scheduler, tmp_path / "far", "--nworkers", "2"):
        check_deaths_are_survived(tune, scheduler=scheduler.scheduler_address, wait=120)
    assert sum(sent) == 1
    wait_until(lambda: not scheduler.scheduler.tasks)


def test_a_worker_that_lacks_our_code_is_named_and_fails_no_trial(tune, scheduler, tmp_path):
    Path("old").mkdir()
    Path("old/diffpc_compiler.py").touch()
    shadowed = os.environ | {"PYTHONPATH": str(tmp_path / "old")}
    with (
        worker(scheduler, tmp_path / "far", "--no-nanny", env=shadowed),
        pytest.raises(TuneError, match=r"worker tcp:.* cannot run trials.*Install"),
    ):
        tune(scheduler=scheduler.scheduler_address, wait=120, folder="s")
    assert json.loads(Path("s/study.json").read_text())["trials"] == []


def test_a_scheduler_with_no_workers(tune, scheduler, capsys):
    with pytest.raises(TuneError, match=r"has no workers\. Start some with `dask worker tcp:"):
        tune(scheduler=scheduler.scheduler_address, wait=2, progress=True)
    assert "waiting 2 s" in capsys.readouterr().err


def test_a_scheduler_that_is_not_there(tune):
    with socket.socket() as deaf:
        deaf.bind((LOOPBACK, 0))
        with pytest.raises(TuneError, match="cannot reach a Dask scheduler"):
            tune(scheduler=f"tcp://{LOOPBACK}:{deaf.getsockname()[1]}", wait=0.3)
    with pytest.raises(TuneError, match="cannot reach a Dask scheduler"):
        tune(scheduler=f"tcp://{LOOPBACK}:port")


def test_a_missing_extra_gives_its_install_line(tune, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(DiffPCError, match=r'pip install "\.\[cluster\]"'):
        tune(scheduler="unused")


def test_a_killed_study_leaves_no_worker_and_resumes(tune, digits, capsys):
    Path("hang").touch()
    path = Path("net.tuning/study.json")
    with running(*HANGING_STUDY, stderr=subprocess.DEVNULL) as study:
        wait_until(lambda: Path("hang").read_text() and json.loads(path.read_text())["trials"])
        orphan = psutil.Process(int(Path("hang").read_text()))
        study.kill()
        with suppress(psutil.NoSuchProcess):
            wait_until(lambda: orphan.status() == psutil.STATUS_ZOMBIE)

    Path("hang").unlink()
    data = {"x": digits.train.x, "y": digits.train.y, "test": (digits.test.x, digits.test.y)}
    tune(**data, search="schedule.n=3,7", passes=SABOTAGE, folder=path.parent, progress=True)
    resumed, second, _final = capsys.readouterr().err.splitlines()
    assert "1 done" in resumed
    assert second.startswith("trial 2")
