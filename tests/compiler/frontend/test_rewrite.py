"""Overrides written into a text change their values, and nothing else."""

import pytest

from diffpc_compiler.frontend import parse_network
from diffpc_compiler.frontend.rewrite import rewrite

TEXT = """\
# n=5, as in the paper
input  image: [1, 8, 8]   # grey
layer  edges  = relu(conv(image, 4, 3, padding=same) + conv(image, filters=4, kernel=1))
layer  hidden = dropout(relu(dense(edges, 32)), 0.1), error_scale=0.25
output label  = dense(hidden, 10)

schedule Cyclic(0, 5,   # m and n
                cycles=1_2,)
prime    graded
quantize weights=8
augment  shift(1)  # small
learn    adamw(1e-3, 32, momentum=0.8)  # fast
"""


@pytest.mark.parametrize(
    ("overrides", "old", "new"),
    [
        (["schedule.n=7"], "(0, 5,", "(0, 7,"),
        (["schedule.cycles=9"], "1_2", "9"),
        (["schedule.gamma=0.1"], "1_2,", "1_2, gamma=0.1,"),
        (["schedule.a=1", "schedule.m=0", "learn.lr=0.001"], "", ""),
        (["schedule.n=9", "schedule.n=5"], "", ""),
        (
            ["schedule.a=0.25"],
            "Cyclic(0, 5,   # m and n\n                cycles=1_2",
            "cyclic_decay(0, 5,   # m and n\n                cycles=1_2, a=0.25",
        ),
        (["prime.cycles=20"], "graded", "ternary(cycles=20)"),
        (["quantize.state=30", "quantize.weights=4"], "weights=8", "weights=4, state=30"),
        (["augment.flip=true"], "shift(1)", "shift(1), flip"),
        (["learn.kind=sgd"], "adamw", "sgd"),
        (["learn.kind=local"], "adamw(1e-3, 32, momentum=0.8)", "local(lr=0.001)"),
        (["learn.lr=0.2", "learn=sgd"], "adamw(1e-3, 32, momentum=0.8)", "sgd(lr=0.2)"),
        (["infer.predictions=fixed"], "# fast\n", "# fast\ninfer predictions=fixed\n"),
        (["prepare.standardize=true"], "# fast\n", "# fast\nprepare standardize\n"),
        (["hidden.units=64"], "edges, 32", "edges, 64"),
        (["hidden.bias=false"], "edges, 32", "edges, 32, bias=false"),
        (["hidden.dropout=0.2"], ", 0.1)", ", 0.2)"),
        (["hidden.error_scale=auto"], "0.25", "auto"),
        (["label.error_scale=2"], "hidden, 10)", "hidden, 10), error_scale=2"),
        (["hidden.gamma=0.5"], "scale=0.25", "scale=0.25, gamma=0.5"),
        (["hidden.bits=4", "hidden.error_scale=1"], "scale=0.25", "scale=1, bits=4"),
        (["edges.gamma=0.5", "edges.bits=4"], "kernel=1))", "kernel=1)), gamma=0.5, bits=4"),
        (["label.bits=4", "label.units=3"], "hidden, 10)", "hidden, 3), bits=4"),
        (["edges.1.kernel=5"], "4, 3,", "4, 5,"),
        (["image.range=[0, 2]", "image.shape=[1, 9, 9]"], "[1, 8, 8]", "[1, 9, 9] in [0, 2]"),
        (
            ["edges.dropout=0.3"],
            TEXT.splitlines()[2][16:],
            f"dropout({TEXT.splitlines()[2][16:]}, 0.3)",
        ),
    ],
)
def test_only_the_values_change(overrides, old, new):
    rewritten = rewrite(TEXT, overrides)
    assert rewritten == TEXT.replace(old, new, 1)
    assert parse_network(rewritten) == parse_network(TEXT, overrides=overrides)


def test_a_layer_s_written_options_change_in_place():
    text = TEXT.replace("error_scale=0.25", "{}, error_scale=0.25, {}  # its own")
    rewritten = rewrite(text.format("bits=4", "gamma=0.5"), ["hidden.gamma=0.1", "hidden.bits=6"])
    assert rewritten == text.format("bits=6", "gamma=0.1")


def test_a_windows_file_stays_one():
    def windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    assert rewrite(windows(TEXT), ["learn.batch=8"]) == windows(TEXT.replace("3, 32", "3, 8"))


def test_a_new_statement_does_not_join_a_last_line_that_is_a_comment():
    text = "input x: 4\noutput y = dense(x, 2) # no line break"
    assert rewrite(text, ["schedule.n=3"]) == f"{text}\nschedule cyclic(n=3)\n"
