"""Whole studies in this process: their results, their files, and resuming them."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from filelock import FileLock

import diffpc_compiler as dpc
from diffpc_compiler import DiffPCError, TuneError, cli
from diffpc_compiler.frontend import read_network
from diffpc_compiler.tuning import journal
from diffpc_compiler.tuning.runner import TrialRunner

GRID = "schedule.n=2..4"


@pytest.fixture
def trained(monkeypatch):
    """The numbers of the trials that have run."""
    numbers, run = [], TrialRunner.run
    monkeypatch.setattr(
        TrialRunner, "run", lambda self, t: numbers.append(t.number) or run(self, t)
    )
    return numbers


@pytest.fixture
def diffpc(tune, monkeypatch, capsys):
    def command(line):
        monkeypatch.setattr(sys, "argv", ["diffpc", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.diffpc()
        return stop.value.code, capsys.readouterr().out

    return command


def test_train_reproduces_what_tune_reports_of_the_chosen_file(diffpc):
    code, out = diffpc(
        "tune net.dpc --data digits --epochs 3 --seed 2 --set hidden.units=24 --json"
    )
    study = json.loads(out)
    assert code == 0
    assert len(study["trials"]) > 3

    settings = study["chosen"]["settings"] | {"learn.epochs": 3, "hidden.units": 24}
    assert read_network("net.tuning/chosen.dpc") == read_network("net.dpc", overrides=settings)
    assert "dense(image, 24))   # narrow\n" in Path("net.tuning/chosen.dpc").read_text()
    train = "train net.tuning/chosen.dpc --data digits --seed 2 --json"
    assert json.loads(diffpc(train)[1])["test_loss"] == study["test_loss"]
    again = json.loads(diffpc(f"{train} --validation 0.2")[1])
    assert again["validation_loss"] == study["chosen"]["validation_loss"]
    assert again["error_spikes_per_neuron"] == study["chosen"]["error_spikes_per_neuron"]


def test_with_nothing_in_budget_the_table_is_shown_and_no_network_is_left(diffpc, trained):
    command = f"tune net.dpc --data digits --search {GRID}"
    assert "chosen" in diffpc(command)[1]
    trained.clear()
    code, out = diffpc(f"{command} --max-ticks 7")
    assert "the fewest ticks were 8" in code
    assert out.count("over budget") == 3
    assert not trained
    assert not Path("net.tuning/chosen.dpc").exists()


def test_the_test_data_scores_the_choice_and_does_not_make_it(tune, digits):
    x, y = digits.test.x, digits.test.y
    true, false = (tune(search=GRID, test=(x, labels)) for labels in (y, (y + 1) % 10))
    assert (true.trials, true.chosen) == (false.trials, false.chosen)
    assert true.final.outcome.score.accuracy > 0.5 > false.final.outcome.score.accuracy


def test_failures_are_recorded_with_their_causes(tune):
    search = ["learn=sgd(lr=100,batch=8),local", "schedule.n=4,8", "learn.epochs=1"]
    errors = [trial.error for trial in tune(search=search, passes="+sabotage.py:Sabotage").trials]
    assert "learn.lr" in errors[0]
    assert errors[1].endswith("KeyError: 'a bug'")
    assert errors[2] is None

    study = tune(search=["schedule.kind=cyclic,constant_decay", "schedule.c=0.1"], folder="s")
    assert study.trials[0].error == "cyclic has no setting 'c'"
    assert study.chosen.number == 2
    assert "failed: cyclic has no setting 'c'" in str(study)


def test_regression_is_judged_by_its_loss(tune, digits):
    y = digits.train.x[:400].mean(axis=(1, 2))
    study = tune(y=y, set="label.units=1", search="learn.lr=1e-7,1e-2", target="float", folder="s")
    assert study.chosen.settings == {"learn.lr": "0.01"}
    assert "Validation loss" in Path("s/study.html").read_text()


def test_the_page_plots_every_trial_and_keeps_text_as_text(tune):
    Path("net.dpc").rename("a&lt;b.dpc")
    tune(source="a&lt;b.dpc", search=GRID, folder="s")
    html = Path("s/study.html").read_text()
    body = ElementTree.fromstring(html[html.index("<body>") : html.index("</html>")])
    assert body.findtext(".//h1") == "Tuning a&lt;b.dpc"
    assert [len(plot.findall("circle/title")) for plot in body.iter("svg")] == [3, 3, 3]


def test_an_interrupted_study_resumes_to_the_same_trials(tune, trained, monkeypatch):
    options = {"search": ["learn.lr=1e-3..0.1:log", GRID], "trials": 13, "epochs": 1}
    whole, run = tune(**options), TrialRunner.run

    def interrupted(self, trial):
        if trial.number == 10:
            raise KeyboardInterrupt
        return run(self, trial)

    with monkeypatch.context() as patch:
        patch.setattr(TrialRunner, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            tune(**options | {"trials": 11}, folder="s")
    trained.clear()
    Path("net.dpc").write_text("# A new comment is no new network.\n" + Path("net.dpc").read_text())
    assert tune(**options, folder="s").trials == whole.trials
    assert trained == [10, 11, 12, 13]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": "wide.dpc"}, r"network differs: it has `layer hidden = .*16.*` where .*17"),
        ({"y": np.arange(400) % 10}, "training data differs"),
        ({"search": "schedule.n=3"}, "search differs"),
        ({"epochs": 1}, "nothing where this one has `learn.epochs=1`"),
        ({"seed": 1}, "seed differs"),
        ({"validation": 0.3}, "validation share differs"),
        ({"target": "float"}, "target differs"),
        ({"passes": "-remove-dead-units"}, "pipeline differs"),
    ],
)
def test_another_study_is_not_resumed(tune, trained, change, message):
    Path("wide.dpc").write_text(Path("net.dpc").read_text().replace("16", "17"))
    options = {"search": "schedule.n=2", "folder": "s"}
    tune(**options)
    with pytest.raises(TuneError, match=message):
        tune(**options | change)
    assert trained == [1]


def test_a_damaged_study_can_be_restarted(tune):
    study, path = tune(search=GRID, folder="s"), Path("s/study.json")
    path.write_text(path.read_text().replace('"samples": 80', '"samples": 0'))
    with pytest.raises(TuneError, match=r"damaged.*--restart"):
        tune(search=GRID, folder="s")
    assert tune(search=GRID, folder="s", restart=True) == study


@pytest.mark.parametrize("name", ["chosen.dpc", "study.html", "study.json"])
def test_a_user_s_file_is_kept_and_nothing_trains(tune, trained, name):
    tune(search="schedule.n=2", folder="s")
    Path("s", name).write_text("mine")
    with pytest.raises(DiffPCError, match=r"would overwrite|not a study's"):
        tune(search=GRID, folder="s", restart=True)
    assert Path("s", name).read_text() == "mine"
    assert trained == [1]


def test_two_studies_cannot_share_a_folder(tune):
    Path("s").mkdir()
    with FileLock(Path("s", journal.LOCK)), pytest.raises(TuneError, match="another study"):
        tune(folder="s")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folder": "."}, "not a study's"),
        ({"folder": "best.dpc"}, "give -o a folder"),
        ({"folder": "net.dpc/s"}, "cannot keep a study"),
        ({"trials": 5}, "needs something to search"),
        ({"workers": 0}, "workers must be"),
        ({"tolerance": float("nan")}, "tolerance must be"),
        ({"validation": 0}, "between 0 and 1"),
        ({"target": "nunba"}, "Did you mean 'numba'"),
        ({"passes": "+absent.py:Pass"}, "no such file"),
        ({"source": "absent.dpc"}, "cannot read"),
        ({"x": np.zeros((400, 3))}, "inputs have shape"),
    ],
)
def test_mistakes_are_found_before_any_trial(tune, trained, options, message):
    with pytest.raises(dpc.DiffPCError, match=message):
        tune(**options)
    assert not trained


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"source": 3}, "a .dpc file or its text"),
        ({"validation": ([], [])}, "the share of x and y"),
        ({"test": 0.2}, "a pair"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(tune, given, message):
    with pytest.raises(TuneError, match=message):
        tune(**given)
