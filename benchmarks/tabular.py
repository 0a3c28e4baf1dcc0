"""Three-line networks on scikit-learn's tables, beside its own standardised MLP.

    python benchmarks/tabular.py [--hidden 100] [--seeds 0 1 2]

Each set is saved by pandas and read as `--data` reads it. The scores are means over five shuffled
folds: accuracy, or R² for diabetes. The MLP has the same hidden layer, its other defaults, and
standardised inputs and targets.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import diffpc_compiler as dpc
from diffpc_compiler import data

SETS = {
    "wine": (datasets.load_wine, 3),
    "breast cancer": (datasets.load_breast_cancer, 2),
    "diabetes": (lambda as_frame: datasets.load_diabetes(as_frame=as_frame, scaled=False), 1),
}


def compare(name: str, hidden: int, seed: int) -> tuple[float, float]:
    """Our score and scikit-learn's."""
    load, outputs = SETS[name]
    with tempfile.TemporaryDirectory() as folder:
        load(as_frame=True).frame.to_csv(file := Path(folder, "table.csv"))
        table = data.load(file).train
    x, y = table.x, table.y
    folds = (StratifiedKFold if outputs > 1 else KFold)(5, shuffle=True, random_state=seed)
    text = (
        f"input x: {x.shape[1]}\nlayer h = relu(dense(x, {hidden}))\noutput y = dense(h, {outputs})"
    )
    ours = []
    for train, test in folds.split(x, y):
        model = dpc.compile(text, seed=seed)
        model.fit(x[train], y[train], progress=False)
        accuracy = model.evaluate(x[test], y[test]).accuracy
        ours.append(r2_score(y[test], model.predict(x[test])) if accuracy is None else accuracy)
    peer = (MLPClassifier if outputs > 1 else MLPRegressor)(
        hidden_layer_sizes=(hidden,), random_state=seed
    )
    if outputs == 1:
        peer = TransformedTargetRegressor(peer, transformer=StandardScaler())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        theirs = cross_val_score(make_pipeline(StandardScaler(), peer), x, y, cv=folds)
    return float(np.mean(ours)), float(theirs.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hidden", type=int, nargs="+", default=[32, 100])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    print("| Set | Hidden | Ours | scikit-learn's | Mean lead |\n|---|---|---|---|---|")
    for name in SETS:
        for hidden in options.hidden:
            ours, theirs = np.transpose([compare(name, hidden, seed) for seed in options.seeds])
            cells = (", ".join(f"{score:.3f}" for score in each) for each in (ours, theirs))
            print(f"| {name} | {hidden} | {' | '.join(cells)} | {np.mean(ours - theirs):+.3f} |")


if __name__ == "__main__":
    main()
