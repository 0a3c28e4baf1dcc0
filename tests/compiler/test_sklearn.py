"""The scikit-learn estimators, and three-line networks beside its own MLP."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.sklearn import DiffPCClassifier, DiffPCRegressor

X, Y = load_wine(return_X_y=True, as_frame=True)
TABULAR = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/tabular.py"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [DiffPCClassifier(), DiffPCRegressor()], ids=repr)
def test_scikit_learn_s_own_checks(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    ("name", "slack"), [("wine", 0.02), ("breast cancer", 0.02), ("diabetes", 0.03)]
)
def test_a_three_line_network_matches_a_standardised_mlp(name, slack):
    ours, theirs = TABULAR["compare"](name, 32, 0)
    assert ours > theirs - slack


def test_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), PCA(5), DiffPCClassifier())
    assert cross_val_score(pipeline, X, Y.map({0: "x", 1: "y", 2: "z"}), cv=3).mean() > 0.92
    search = GridSearchCV(DiffPCRegressor(), {"learning_rate": [1e-6, 2e-3]}, cv=2)
    assert search.fit(*load_diabetes(return_X_y=True)).best_params_ == {"learning_rate": 2e-3}
    assert search.best_score_ > 0.35


def test_columns_are_matched_by_name_and_a_pickle_predicts_alike():
    classifier = DiffPCClassifier(hidden_layer_sizes=(16, 8), activation="tanh").fit(X, Y)
    twin = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(
        twin.predict_proba(X[X.columns[::-1]]), classifier.predict_proba(X)
    )


def test_its_model_knows_the_names_too():
    classifier = DiffPCClassifier().fit(X, Y + 1)
    some = X[Y < 2][X.columns[::-1]], Y[Y < 2] + 1
    assert classifier.model_.evaluate(*some).accuracy == classifier.score(*some) > 0.95


def test_a_network_of_one_s_own():
    digits = load("digits")
    text = "input x: [1, 8, 8]\nlayer h = relu(conv(x, 8, 3))\noutput y = dense(h, 10)"
    classifier = DiffPCClassifier(text, epochs=10).fit(digits.train.x, digits.train.y + 1)
    assert classifier.score(digits.test.x, digits.test.y + 1) > 0.9
    assert not hasattr(classifier, "predict_proba")
    with pytest.raises(dpc.DataError, match="11 classes, but output 'y' has size 10"):
        classifier.fit(digits.train.x[:22], np.arange(22) // 2)
