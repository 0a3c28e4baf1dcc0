"""Online learning of COIL-20: the PCN-TA paper's Figures 1 and 2, and a sweep of steps and γ.

    python benchmarks/streams.py table --data coil-20 [--figure FILE.png] [--cache DIR]
    python benchmarks/streams.py sweep --data coil-20 [--figure FILE.png] [--cache DIR]

`table` trains on views 0–63 and scores the last epoch on views 64–71, for three seeds. `sweep`,
by which the settings are chosen, uses one seed and never sees those views. Every form has the
network, rate, decay and threshold of `examples/coil20.dpc`.
"""

import argparse
from pathlib import Path

import numpy as np
from streams_plots import plot_epochs, plot_steps
from streams_runs import Form, Runs

import diffpc_compiler as dpc

SEEDS = (0, 1, 2)
CARRIES = ("none", "states", "errors")
COARSE = Form("spikes", "errors", 6, 0.5, ("code.error_scale=4", "label.error_scale=4"))
"""Coarser error spikes, which trade accuracy for fewer updates."""
TABLE = (
    Form("backprop"),
    Form("eq7", "none", 100),
    Form("eq7", "states", 100),
    Form("eq7", "states", 50),
    Form("spikes", "none", 6, 0.5),
    Form("spikes", "errors", 6, 0.5),
    Form("spikes", "states", 25, 0.5),
)
STEPS, GAMMAS = (6, 12, 25, 50, 100), (0.1, 0.5)
TRAINED = {
    "eq7": {0.1: (6, 25, 100), 0.5: (6,)},
    "spikes": {0.1: (), 0.5: (6,)},
}
"""The steps at which the sweep also trains, which costs far more than an update error."""


def table(runs: Runs, figure: Path | None) -> None:
    print("| Form | Held out, % | By seed | Updates a frame | Of backprop's | Error spikes |")
    print("|---|---|---|---|---|---|")
    accuracies, updates = {}, {}
    for form in TABLE:
        results = [runs.train(form, seed) for seed in SEEDS]
        accuracy, counts = (np.array([r[key] for r in results]) for key in ("accuracy", "updates"))
        epochs, name = 1 + np.arange(counts.shape[1]), str(form)
        accuracies[name], updates[name] = (epochs, 100 * accuracy.mean(0)), (epochs, counts.mean(0))
        spikes = [r["spikes"]["error"] for r in results if form.rule == "spikes"]
        cells = (
            name,
            f"{100 * accuracy[:, -1].mean():.1f}",
            ", ".join(f"{100 * last:.1f}" for last in accuracy[:, -1]),
            f"{counts.mean():,.0f} ({'; '.join(f'{mean:,.0f}' for mean in counts.mean(1))})",
            f"{counts.mean() / updates['backprop'][1].mean():.0%}",
            f"{np.mean(spikes):.0f}" if spikes else "",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    if figure:
        plot_epochs(accuracies, updates, figure)


def sweep(runs: Runs, figure: Path | None) -> None:
    print(f"| Form | γ | {' | '.join(f'{steps} steps' for steps in STEPS)} |")
    print("|---" * (2 + len(STEPS)) + "|")
    accuracies, errors = {}, {}
    for rule, carry, gamma in ((r, c, g) for r in TRAINED for c in CARRIES for g in GAMMAS):
        forms = {steps: Form(rule, carry, steps, gamma) for steps in STEPS}
        error = {steps: runs.update_error(form, 0) for steps, form in forms.items()}
        accuracy = {steps: _validate(runs, forms[steps]) for steps in TRAINED[rule][gamma]}
        family = forms[STEPS[0]].family
        for curves, points in (errors, error), (accuracies, accuracy):
            curves[f"{family}; γ={gamma}"] = list(points), list(points.values())
        said = {s: ", diverges" if np.isnan(a) else f", {a:.1f}%" for s, a in accuracy.items()}
        cells = (f"{error[steps]:.3f}{said.get(steps, '')}" for steps in STEPS)
        print(f"| {family} | {gamma} | {' | '.join(cells)} |", flush=True)
    for form in Form("backprop"), COARSE:
        updates = np.mean(runs.train(form, 0)["updates"])
        print(f"{form}: {_validate(runs, form):.1f}%, {updates:,.0f} updates a frame")
    if figure:
        plot_steps(accuracies, errors, figure)


def _validate(runs: Runs, form: Form) -> float:
    try:
        return 100 * runs.train(form, 0)["accuracy"][-1]
    except dpc.RunError:
        return np.nan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["table", "sweep"])
    parser.add_argument("--data", required=True, type=Path, help="COIL-20's folder")
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--cache", type=Path, help="keep each run's result here, and reuse it")
    given = parser.parse_args()
    runs = Runs(given.data, given.cache, given.what == "sweep")
    (table if given.what == "table" else sweep)(runs, given.figure)


if __name__ == "__main__":
    main()
