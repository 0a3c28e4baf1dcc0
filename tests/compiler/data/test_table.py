import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import datasets

from diffpc_compiler.data import load
from diffpc_compiler.errors import DataError

CLEAN = "a,b,kind\n0.5,-2,dog\n1.25,3,café\n4,5,dog\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load(path, **options)

    return read


SAVED_AS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaced": CLEAN.replace(",", " , "),
    "european": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"'),
    "title": "Pets,,\n\n" + CLEAN + ",,\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "no header": CLEAN.partition("\n")[2],
    "numpy": "# " + CLEAN,
    "comments": "# Saved in May, 2020, by me\n" + CLEAN + "# The end\n",
    "spaces": CLEAN.replace(",", " "),
    "aligned": " " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "pandas without names": "0,1,2\n" + CLEAN.partition("\n")[2],
    "pandas with one name": "0,1,kind\n0.5,-2,dog\n1.25,3,café\n4.0,5,dog\n",
    "pandas": ",0,1,label\n0,0.5,-2,dog\n1,1.25,3,café\n2,4,5,dog\n",
    "r": '"","a","b","kind"\n"r1",0.5,-2,"dog"\n"r2",1.25,3,"café"\n"r3",4,5,"dog"\n',
    "coordinates": CLEAN.replace("a,b,", "x,y,"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_same_data(read, form):
    data = read(SAVED_AS[form])
    assert data.train.x.tolist() == [[0.5, -2], [1.25, 3], [4, 5]]
    assert (data.train.y.tolist(), data.classes) == ([1, 0, 1], ("café", "dog"))


@pytest.mark.parametrize(
    ("label", "x", "y", "kind"),
    [
        (None, [[1, 2.5]], [7], "i"),
        (" B ", [[1, 7]], [2.5], "f"),
        ("1", [[7, 2.5]], [1], "i"),
        ("last", [[1, 7]], [2.5], "f"),
    ],
)
def test_choosing_the_label(read, label, x, y, kind):
    samples = read("a,Label,b\n1,7.0,2.5\n", label=label).train
    assert (samples.x.tolist(), samples.y.tolist(), samples.y.dtype.kind) == (x, y, kind)


def test_a_table_may_have_no_labels(read):
    samples = read("1\n2\n", label="none").train
    assert (samples.x.tolist(), samples.y) == ([[1], [2]], None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,label\n", "no row holds plain numbers"),
        ("1,2\n3,4\n", "which column holds the labels; the columns are 1, 2"),
        ("0,1,2,3\n5,6,7,8\n", "a header or a sample"),
        ("0,1,2\n5,6,7\n", "a header or a sample"),
        ("0,1,2,3,4,5\n1,2,3,4,5,6\n", "a header or a sample"),
        ("0,1\n0.5,0.9\n1,0.5\n", "a header or a sample"),
        ("a,smokes,price\n1,True,2\n", "which column holds the labels"),
        ("a,label\nTrue,0\nFalse,1\nyes,1\n", r"line 4, column 1 \(a\): 'yes' is not True or"),
        ("# a label\n1 0\n2 1\n3\n", "line 4 has 1 columns"),
        ("400,410,kind\n1,2,dog\n3,4,dog\n", "line 1: the label 'kind' occurs once"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("0.5", "#DIV/0!"), r"line 2, column 1 \(a\): '#DIV/0!' is not"),
        (CLEAN.replace("0.5,-2", "NA,NA"), "line 2, column 1"),
        (CLEAN.replace("a,b,", "a,"), "line 2 has 3 columns where the table has 2"),
        (CLEAN + "\n1,,dog\n", r"line 6, column 2 \(b\) is empty"),
        (CLEAN + "1,nan,dog\n", r"line 5, column 2 \(b\): the value is nan"),
        (CLEAN + "1,2\n", "line 5 has 2 columns"),
        (CLEAN + "1,2,dog\n" * 50 + "1,2,3,dog\n", "line 55 has 4 columns"),
        (CLEAN + '1,2,"dog\n3,4,dog\n', "line 5 leaves a quote open"),
        (CLEAN.replace("\n", ",\n") + "1,2,dog,\n" * 50 + "1,2,dog,x\n", "line 55: column 4"),
        ((CLEAN + "1,2,dog\n" * 5000).encode() + b"1,2,caf\xe9", "not UTF-8"),
        (CLEAN + CLEAN, r"line 5, column 1 \(a\): 'a' is not"),
        (CLEAN + "1,2,\n", "line 5: the label '' is a missing value"),
        (CLEAN + "1,2,Dog.\n", "line 5: the label 'Dog.' is nearly the same as 'dog'"),
        (CLEAN + "5.75,6,Total\n", "line 5: the label 'Total' marks a summary"),
        ("a,label\n1,0\n1,1\n1,l\n", "line 4: the label 'l' is not a plain number"),
        ("a;label\n1,200;0\n", "'1,200' is not a plain number such as 1234.5"),
        ("a;label\n0,5;0\n1.200;0\n", "'1.200' is not a plain number such as 1234,5"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_doubtful_table_is_refused(read, text, message):
    with pytest.raises(DataError, match=rf"table\.csv: .*{message}"):
        read(text)


def test_an_unknown_label_lists_the_columns(read):
    with pytest.raises(DataError, match="called 'kin'; the columns are a, b, kind"):
        read(CLEAN, label="kin")


def test_two_parts_share_classes_and_columns(tmp_path):
    (tmp_path / "pets_train.csv").write_text(CLEAN, "utf-8")
    (tmp_path / "pets_test.csv").write_text("a,b,kind\n1,2,dog\n")
    assert load(tmp_path).test.y.tolist() == [1]
    (tmp_path / "pets_test.csv").write_text("b,a,kind\n1,2,dog\n")
    with pytest.raises(DataError, match="different columns"):
        load(tmp_path)


X = np.random.default_rng(0).normal(size=(50, 3))
Y = np.arange(50) % 2


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize(
    ("names", "label"),
    [([], "last"), (["Made on 4 May, 2020"], "last"), (["a", "b", "c", "label"], None)],
)
def test_savetxt(tmp_path, delimiter, names, label):
    path, header = tmp_path / "a.txt", delimiter.join(names)
    np.savetxt(path, np.column_stack([X, Y]), delimiter=delimiter, header=header, footer="end")
    data = load(path, label=label)
    assert_array_equal(data.train.x, X, strict=True)
    assert_array_equal(data.train.y, Y)
    assert data.columns == (None if label else ("a", "b", "c"))


def test_savetxts_header_may_have_commas_over_spaces(read):
    assert read("# mean radius, b, label\n1 2 0\n").columns == ("mean radius", "b")


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("x", [X, (X * 99).astype(int).repeat(2, axis=1)], ids=["floats", "ints"])
@pytest.mark.parametrize("last", ["next number", 0, "price"])
def test_the_numbers_that_pandas_gives_columns_are_no_sample(read, index, x, last):
    labels = pd.Series(Y, name=x.shape[1] if last == "next number" else last)
    samples = read(pd.concat([pd.DataFrame(x), labels], axis=1).to_csv(index=index), label="last")
    assert_array_equal(samples.train.x, x)
    assert_array_equal(samples.train.y, Y)


@pytest.mark.parametrize(
    "text",
    ["0.0,1.0,2.0\n3.5,4.0,1.0\n", "0,1,0\n1,1,1\n", "0,1,dog\n1,1,dog\n", "0,1,True\n1,1,False\n"],
)
def test_a_first_sample_that_counts_is_kept(read, text):
    assert read(text, label="last").train.x[0].tolist() == [0, 1]


@pytest.mark.parametrize("spell", [str, str.upper, str.lower])
@pytest.mark.parametrize(("header", "label"), [("a,b,y\n", None), ("", "last")])
def test_booleans_are_inputs_and_classes(read, spell, header, label):
    data = read(header + spell("True,False,True\nFalse,False,False\n"), label=label)
    assert (data.train.x.tolist(), data.train.y.tolist()) == ([[1, 0], [0, 0]], [1, 0])
    assert data.classes == (spell("False"), spell("True"))


def test_booleans_are_the_labels_only_if_nothing_else_is(read):
    assert read("a,kind,b\n2,dog,True\n").train.x.tolist() == [[2, 1]]
    assert read("a,b\n2,True\n").train.x.tolist() == [[2]]
    assert read("a,b\n2,True\n", shape=[2]).train.x.tolist() == [[2, 1]]


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("name", ["wine", "breast_cancer", "diabetes"])
def test_scikit_learns_tables(read, name, index):
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    data = read(bunch.frame.to_csv(index=index))
    assert_array_equal(data.train.x, bunch.data)
    assert_array_equal(data.train.y, bunch.target)
    assert data.columns == tuple(bunch.feature_names)


def test_no_digit_is_lost(read):
    frame = pd.DataFrame({"a": 1e6 + 1e-3 * X[:, 0], "time": 1_700_000_000 + Y, "y": 1e6 + X[:, 1]})
    samples = read(frame.to_csv()).train
    assert_array_equal(samples.x, frame[["a", "time"]])
    assert_array_equal(samples.y, frame["y"])
    assert read(CLEAN).train.x.dtype == np.float32


def test_a_table_of_only_the_known_inputs_has_no_labels(read):
    samples = read("x,y\n1,2\n", columns=["y", "x"]).train
    assert (samples.x.tolist(), samples.y) == ([[1, 2]], None)
    assert read("1 2\n3 4\n", shape=[2]).train.y is None


def test_a_test_part_may_lack_the_label_column(tmp_path):
    (tmp_path / "train.csv").write_text("id,a,price\n1,2,3\n")
    (tmp_path / "test.csv").write_text("id,a\n4,5\n")
    data = load(tmp_path, label="price")
    assert (data.train.y.tolist(), data.test.x.tolist(), data.test.y) == ([3], [[5]], None)
