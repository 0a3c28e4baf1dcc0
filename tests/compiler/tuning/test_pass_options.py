"""Searching the options of a pass."""

import json
import re
import shlex
from pathlib import Path

import pytest

import diffpc_compiler as dpc

DEAF = '''\
from dataclasses import dataclass

from diffpc_compiler.ir import Op, Ref
from diffpc_compiler.passes import Pass


@dataclass(frozen=True)
class Deaf(Pass):
    """Multiplies the threshold of errors, so that under a large `times` none is sent."""

    name = "deaf-errors"
    times: int
    share: float = 0.0
    on: bool = True

    def __post_init__(self):
        if not 0 <= self.share <= 1:
            raise ValueError("share must be from 0 to 1")

    def apply(self, graph):
        def deafen(expr):
            match expr:
                case Op("gt", (gap, Ref("T_e") as threshold)) if self.on:
                    return gap > self.times * threshold
            return expr

        return graph.rewrite(deafen)
'''
PASSES, TIMES = "+deaf.py:Deaf(share=0.5, on=true)", "deaf-errors.times"


@pytest.fixture
def sweep(tune):
    Path("deaf.py").write_text(DEAF)
    return lambda **more: tune(**{"passes": PASSES, "target": "reference", "epochs": 1} | more)


def test_the_command_plots_an_option_and_says_how_to_use_its_choice(sweep, run):
    command = ["net.dpc", "--data", "digits", "--target", "reference", "--epochs", "1"]
    search = ["--passes", PASSES, "--search", f"{TIMES}=1000,1", "--set", "deaf-errors.share=1"]
    code, out, _ = run("tune", *command, *search, "--set", "hidden.units=12")
    assert code == 0
    (advice,) = shlex.split(re.search(r"--passes.*", out)[0])
    assert advice == "--passes=+deaf.py:Deaf(times=1, share=1.0, on=true)"
    assert f"Validation accuracy against {TIMES}" in Path("net.tuning/study.html").read_text()

    _, out, err = run("tune", *command, *search, "--set", "hidden.units=12", "--json")
    study = json.loads(out)
    assert "with 2 done" in err
    assert f"--passes={study['passes']}" == advice
    deaf, plain = (trial["validation_accuracy"] for trial in study["trials"])
    assert deaf + 0.1 < plain
    trained = run("train", "net.tuning/chosen.dpc", *command[1:], advice, "--json")[1]
    assert json.loads(trained)["test_accuracy"] == study["test_accuracy"]


def test_workers_give_the_same_study_and_other_options_do_not_resume_it(sweep):
    search = {TIMES: "1..2", "deaf-errors.on": [True, False]}
    study = sweep(search=search, folder="study")
    assert [trial.settings[TIMES] for trial in study.trials] == ["1", "1", "2", "2"]
    assert study.trials == sweep(search=search, workers=2).trials
    assert dpc.compile(study.source, "float", passes=study.passes).passes[6].share == 0.5
    with pytest.raises(dpc.TuneError, match="whose pipeline differs"):
        sweep(search=search, folder="study", passes="+deaf.py:Deaf")


def test_a_study_with_the_old_spelling_resumes(sweep):
    options = {"search": "schedule.n=3", "folder": "study", "set": {TIMES: 1}, "target": "float"}
    first, path = sweep(**options), Path("study/study.json")
    old = "{'times': 1, 'share': 0.5, 'on': True}"
    path.write_text(path.read_text().replace("(times=1, share=0.5, on=true)", old))
    assert old in path.read_text()
    assert sweep(**options).trials[0].seconds == first.trials[0].seconds


def test_a_range_of_a_float_option_is_drawn_from(sweep):
    study = sweep(search=["deaf-errors.share=0..1", f"{TIMES}=1,2"], trials=2, target="float")
    assert all(0 < float(trial.settings["deaf-errors.share"]) < 1 for trial in study.trials)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": f"{TIMES}=1,2.5"}, "times=2.5: .* must be a whole number"),
        ({"search": "deaf-errors.share=0..2", "set": {TIMES: 1}}, "share=2: .* from 0 to 1"),
        ({"search": f"{TIMES}=1,2", "set": {TIMES: 1}}, "both searched and set"),
        ({"search": f"{TIMES}=1,2", "passes": None}, "add it with --passes"),
        ({"search": "schedule.n=3,4"}, "missing a required argument: 'times'"),
    ],
)
def test_a_bad_search_is_refused_before_anything_trains(sweep, options, message):
    with pytest.raises(dpc.DiffPCError, match=message):
        sweep(**options, folder="study")
    assert not Path("study").exists()
