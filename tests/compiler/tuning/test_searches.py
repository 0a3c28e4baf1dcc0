"""What is proposed and what is chosen, on made-up outcomes."""

import math
import sys

import pytest

from diffpc_compiler import DiffPCError, Score, TuneError
from diffpc_compiler.tuning.searches import make_search
from diffpc_compiler.tuning.selection import SelectionRule
from diffpc_compiler.tuning.space import read_space
from diffpc_compiler.tuning.trials import NetworkTemplate, Outcome, Trial
from diffpc_dsl import SourceError

TEXT = "input x: 64\nlayer hidden = relu(dense(x, 16))\noutput y = dense(hidden, 10)\n"


def outcome(accuracy, ticks=75, weight_bits=8, bits=5.0):
    return Outcome(Score(10_000, 1.0, round(10_000 * accuracy)), ticks, weight_bits, 26, 0.1, bits)


def proposals(space, judge=lambda point: outcome(0.9), *, text=TEXT, fixed=(), **options):
    template, done = NetworkTemplate(text, "net.dpc", fixed), []
    options = {"rule": SelectionRule(), "trials": None, "at_once": 4, "seed": 0} | options
    search = make_search(template, read_space(space, template), **options)
    while points := search.propose(done):
        done += [Trial(k, p, outcome=judge(p)) for k, p in enumerate(points, len(done) + 1)]
    return [trial.settings for trial in done]


@pytest.mark.parametrize(
    ("space", "values"),
    [
        ("schedule.n=3..6", "3 4 5 6"),
        ("Schedule.M = -2..3:2", "-2 0 2"),
        ("schedule.gamma=0.1..0.3:0.1", "0.1 0.2 0.3"),
        ("quantize.weights=8,4,8", "8 4"),
        ("quantize.state=auto,24", "auto 24"),
        ("learn=sgd(0.1),adamw", "sgd(0.1) adamw"),
        ({"hidden.units": range(8, 25, 8)}, "8 16 24"),
        ({"hidden.bias": [True, False]}, "True False"),
    ],
)
def test_lists_and_ranges(space, values):
    assert [v for point in proposals(space) for v in point.values()] == values.split()


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("schedule.n", "a key and its values"),
        ("schedule.n=8..3", "must rise"),
        ("schedule.n=3-8", "KEY=LOW..HIGH"),
        ("schedule.n=[3,4]", "KEY=A,B,C"),
        ("learn.lr=0,001", "not 0,05"),
        ("schedule.n=3...8", "not a range"),
        ("schedule.n=1,3..8", "not a range"),
        ("schedule.n=a..8", "'a' is not a number"),
        ("schedule.n=3..8:0", "step must be above 0"),
        ("schedule.n=3..8:0.5", "whole number from 1 to 24, not 3.5"),
        ("schedule.n=3..30", "--search:1:12: error: n must be a whole number from 1 to 24"),
        ("schedule.gama=0.1,0.2", "did you mean 'gamma'"),
        ("hiden.units=1,2", "did you mean 'hidden'"),
        ("learn.lr=0..1:log", "above 0"),
        ("schedule.c=0.1,0.2", "no setting 'c'"),
        (["schedule.n=3", "SCHEDULE.n=4"], "searched twice"),
        ("learn.batch=8,16", "both searched and set"),
        ("hidden.units=1..2000", "2,000 points"),
        ({"schedule.n": []}, "a key and its values"),
    ],
)
def test_a_bad_space_is_refused(space, message):
    with pytest.raises((TuneError, SourceError), match=message):
        proposals(space, fixed=("learn.batch=4",))


def test_a_value_may_need_another_key_s():
    assert len(proposals(["schedule.c=0.1,0.2", "schedule.kind=cyclic,constant_decay"])) == 4


def test_the_setting_decides_whether_a_range_is_whole():
    points = proposals(["learn.warmup=0..1", "hidden.units=1e1..1e3:log"], trials=8)
    assert all(0 < float(point["learn.warmup"]) < 1 for point in points)
    assert all(10 <= int(point["hidden.units"]) <= 1000 for point in points)


def test_optuna_closes_in_and_follows_its_seed():
    def distance(point):
        return abs(math.log10(float(point["learn.lr"])) + 4)

    def search(**options):
        return proposals("learn.lr=1e-5..10:log", lambda p: outcome(1 - distance(p) / 9), **options)

    points = search()
    assert len(points) == 30
    assert sum(map(distance, points[-12:])) / 12 < 1  # blind draws average 2.2
    assert search(trials=14) == points[:14] != search(trials=14, seed=1)


def test_optuna_steers_towards_the_budget():
    def judge(point):
        return outcome(int(point["schedule.cycles"]) / 1000, ticks=int(point["schedule.cycles"]))

    def late_mean(rule):
        points = proposals("schedule.cycles=2..1000", judge, trials=24, rule=rule)
        return sum(judge(point).ticks for point in points[-8:]) / 8

    assert late_mean(SelectionRule(max_ticks=200)) < 400 < 600 < late_mean(SelectionRule())


def test_optuna_tries_no_point_twice():
    points = proposals(["schedule.n=3..7", "quantize.weights=4,8"], trials=12)
    assert len(points) == len({tuple(point.values()) for point in points}) == 10


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert proposals("schedule.n=3..4")
    with pytest.raises(DiffPCError, match=r'pip install "\.\[tune\]"'):
        proposals("schedule.n=3..4", trials=2)


def test_the_heuristic_lengthens_until_accuracy_saturates_and_then_shortens():
    points = proposals((), lambda point: outcome(min(int(point["schedule.n"]), 6) / 7))
    pairs = [(point["schedule.n"], point["schedule.a"]) for point in points]
    assert pairs == [(str(n), "1") for n in range(2, 11)] + [
        ("5", "0.5"),
        ("4", "0.25"),
        ("3", "0.125"),
    ]


def test_the_heuristic_takes_m_from_the_activation_and_cycles_from_the_depth():
    text = TEXT.replace("relu", "relu6") + "schedule constant_decay(cycles=3)\n"
    first = proposals((), text=text)[0]
    schedule = NetworkTemplate(text, "", ()).network(first).settings.schedule
    assert (schedule.kind, schedule.m, schedule.cycles, schedule.a) == ("cyclic_decay", 2, 4, 1)
    assert (
        "schedule.m" not in proposals((), text=text, fixed=("schedule=cyclic", "schedule.m=1"))[0]
    )
    with pytest.raises(TuneError, match=r"chooses schedule\.n itself"):
        proposals((), fixed=("schedule.n=3",))


def test_the_heuristic_gives_up_if_nothing_trains():
    assert len(proposals((), lambda point: None)) == 12


@pytest.mark.parametrize(
    ("rule", "number"),
    [
        (SelectionRule(), 3),  # one standard error is 0.003
        (SelectionRule(tolerance=0), 1),
        (SelectionRule(tolerance=0.02), 4),
        (SelectionRule(max_ticks=59), 4),
        (SelectionRule(max_bits=4), 2),
        (SelectionRule(max_ticks=59, max_bits=4), None),
    ],
)
def test_the_choice(rule, number):
    outcomes = [
        outcome(0.900, ticks=90),
        outcome(0.899, ticks=60, bits=4.0),
        outcome(0.898, ticks=60, weight_bits=4),
        outcome(0.880, ticks=30),
        None,
    ]
    chosen, _ = rule.choose([Trial(k, {}, outcome=o) for k, o in enumerate(outcomes, 1)])
    assert (chosen and chosen.number) == number


def test_a_bad_value_in_a_call_is_not_taken_for_a_misspelt_list():
    with pytest.raises(SourceError, match="lr must be") as caught:
        proposals("learn=sgd(lr=-1),adamw")
    assert not caught.value.diagnostics[0].hint
