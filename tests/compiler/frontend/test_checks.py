"""An invalid program for each rule. `»` marks where its one diagnostic must point."""

import pytest

from diffpc_compiler.frontend import parse_network
from diffpc_dsl import SourceError

X = "input x: 16\n"
Y = "output y = dense(x, 2)\n"


def hidden(expression):
    return f"{X}layer h = {expression}\noutput y = dense(h, 2)"


def image(expression, shape=(2, 6, 8)):
    return hidden(expression).replace(X, f"input x: {list(shape)}\n")


CASES = [
    (X + Y + "layer »y = dense(x, 2)", "'y' is already declared on line 2"),
    (X + "output »learn = dense(x, 2)", "cannot name a layer"),
    (X + "layer h = dense(x, 2)»", "has no output"),
    ("layer h = dense(y, 2)\noutput y = dense(h, 2)»", "has no input"),
    (X + Y + "input »z: 4", "'z' is never used"),
    ("input image: 4\noutput y = dense(»imgae, 2)", "did you mean 'image'?"),
    (hidden("dense(»h, 2)"), "cycle: h → h"),
    (X + "layer a = dense(y, 2)\noutput y = dense(»a, 2)", "cycle: a → y → a"),
    (X + Y + "layer a = dense(x, 2)\nlayer »b = dense(a, 2)", "'b' is never used"),
    (X + "output y = »relu(dense(x, 2))", "an output cannot have relu"),
    (X + "output y = »softmax(dense(x, 1))", "softmax takes 2 to 65,536 classes"),
    ("input x: [2, 4]\noutput y = »softmax(conv(x, 2, 1))", "softmax takes a vector"),
    (X + "output y = dense(»softmax(x), 2)", "softmax cannot be inside dense"),
    (X + "layer h = dropout(»softmax(x), 0.1)\noutput y = dense(h, 2)", "only an output can"),
    (hidden("»0 * x"), "a gain must be from 0.001 to 1,000, not 0"),
    (hidden("x + »dense(x, 4) * -0.5"), "a gain must be from 0.001 to 1,000, not -0.5"),
    (hidden("»0.01 * dense(0.01 * x, 2)"), "the product of a term's gains must be from"),
    (hidden("»x * x"), "'*' multiplies one term by a number"),
    (hidden("x + »2 * 3"), "'*' multiplies one term by a number"),
    (hidden("0.5 * »relu(x)"), "relu cannot be inside a gain"),
    (hidden("dense(x, »2 * 3)"), "units must be a whole number"),
    (X + "output y = »dropout(dense(x, 2), 0.1)", "an output cannot have dropout"),
    ("input x: 1e6\noutput »y = dense(x, 1000)", "1,000,001,000 parameters"),
    (X + "»layr h = dense(x, 2)\noutput y = dense(h, 2)", "did you mean 'layer'?"),
    (X + "»ouptut y = dense(x, 2)", "did you mean 'output'?"),
    ("input x: [4, »0]\n" + Y, "a size must be a whole number from 1"),
    ("input x: »[]\n" + Y, "1 to 8 sizes"),
    ("input x: »[9999, 9999]\n" + Y, "99,980,001 neurons"),
    ("input x: 4 in »[1, 1]\n" + Y, "low below high"),
    ("input x: 4 in [0, »inf]\n" + Y, "a bound must be a number"),
    ("input x: 28, »28\n" + Y, "a shape goes in square brackets"),
    (hidden("»rleu(dense(x, 2))"), "did you mean 'relu'?"),
    (hidden("»4"), "a layer takes a layer's name or a term"),
    (hidden("x + »1"), "a sum takes a layer's name or a term"),
    (hidden("dense(»relu(x), 2)"), "`layer inner = relu(x)`"),
    (hidden("x + »relu(dense(x, 16))"), "relu cannot be inside a sum"),
    (hidden("relu(»dropout(dense(x, 2), 0.1))"), "dropout cannot be inside relu"),
    (hidden("relu(»relu(x))"), "relu cannot be inside relu"),
    (hidden("dense(»x + dense(x, 16), 2)"), "`layer inner = x + dense(x, 16)`"),
    (hidden("x + »dense(x, 3)"), "x is [16] and dense(x, 3) is [3]"),
    (hidden("»conv(x, 2, kernel=3)"), "[channels, height, width], but x is [16]"),
    (hidden("»concat()"), "as in concat(a, b)"),
    (hidden("»concat(x, x, dim=1)"), "concat takes its parts unnamed"),
    (hidden("flatten(" * 16 + "»flatten(x" + ")" * 17), "terms nest more than 16 deep"),
    (hidden("x + " * 256 + "»x"), "a layer has at most 256 connections"),
    (X + "output y = »x + x", "the network has no weights"),
    (image("»conv(x, 2)"), "conv needs its kernel"),
    (image("conv(»conv(x, 2, 1), 2, 1)"), "conv cannot take a term that has weights"),
    (image("maxpool(»conv(x, 2, 1), 2)"), "`layer inner = conv(x, 2, 1)`"),
    (image("avgpool(»maxpool(x, 2), 2)"), "avgpool cannot take another pool"),
    (image("maxpool(»concat(x, x + x), 2)"), "maxpool cannot take a sum"),
    (image("conv(»concat(x, x), 2, 1, groups=2)"), "a conv with groups cannot take a concat"),
    (image("»conv(x, 3, 1, groups=3)"), "x is [2, 6, 8] and there are 3 filters"),
    (image("»conv(x, 3, 1, groups=2)"), "groups=2 must divide both"),
    (image("»conv(x, 2, kernel=7)"), "a kernel of [7, 7] does not fit in [6, 8]"),
    (image("»conv(x, 2, kernel=[3])"), "kernel=[3] is 1-D, but x is [2, 6, 8]"),
    (image("»conv(x, 2, kernel=[3, 3])", [6, 8]), "a grey image has the shape [1, 6, 8]"),
    (image("conv(x, 2, kernel=»[1, 1, 1])"), "a number, [length] or [height, width]"),
    (image("conv(x, 2, 3, stride=[1, »0])"), "stride must be a whole number from 1"),
    (image("conv(x, 2, 3, padding=»none)"), "padding must be a whole number"),
    (image("»conv(x, 2, [3, 2], padding=same)"), "a kernel of odd sizes"),
    (image("»conv(x, 2, 3, stride=2, padding=same)"), "needs a stride of 1"),
    (image("»maxpool(x, 3, padding=[0, 2])"), "at most half its kernel"),
    (image("x + »conv(x, 2, 3)"), "x is [2, 6, 8] and conv(x, 2, 3) is [2, 4, 6]"),
    (image("x + »dense(x, 96)"), "flatten(…) makes a vector of either"),
    (image("concat(x, »maxpool(x, 2))"), "x is [2, 6, 8] and maxpool(x, 2) is [2, 3, 4]"),
    (image("»conv(x, 1e6, 1)"), "48,000,000 neurons"),
    (image("»avgpool(x, 500, stride=1)", [1, 1000, 1000]), "avgpool looks at 62,750,250,000"),
    (image("»conv(x, 1, 1, stride=1e6, padding=1e6)"), "conv looks at"),
    (hidden("»dense(x)"), "dense needs its units"),
    (hidden("dense(x, »unit=2)"), "did you mean 'units'?"),
    (hidden("dense(x, 2, »units=2)"), "units is given twice"),
    (hidden("dense(x, 2, »false)"), "needs a name"),
    (hidden("relu(dense(x, 2), »3)"), "too many arguments for relu"),
    (hidden("dense(x, »2.5)"), "units must be a whole number"),
    (hidden("dense(x, 2, bias=»flase)"), "did you mean 'false'?"),
    (hidden("clip(dense(x, 2), max=»0)"), "max must be a number above 0"),
    (hidden("dropout(dense(x, 2), »0.95)"), "at most 0.9"),
    (hidden("dense(x, 2), »eror_scale=1"), "did you mean 'error_scale'?"),
    (X + Y + "learn sgd\n»learn adamw", "learn is already set on line 3"),
    (X + Y + "»learn", "learn needs a value"),
    (X + Y + "learn »adam(lr=1)", "did you mean 'adamw'?"),
    (X + Y + "learn local(»batch=4)", "local has no setting 'batch'"),
    (X + Y + "learn local(bits=»25)", "from 2 to 24"),
    (X + Y + "»learn local(bits=7)", "bits=7 cannot hold a weight of 8 bits"),
    (X + Y + "learn sgd, »lr=1", "values in brackets"),
    (X + Y + "learn sgd(lr=1, »64)", "needs a name"),
    (X + Y + "learn sgd(lr=»nan)", "lr must be a number"),
    (X + Y + "learn sgd(momentum=»1)", "below 1"),
    (X + Y + "schedule cyclic(a=»0.5)", "use cyclic_decay"),
    (X + Y + "schedule cyclic(n=»25)", "from 1 to 24"),
    (X + Y + "schedule cyclic(gamma=»0)", "above 0 and at most 1"),
    (X + Y + "schedule constant_decay(»m=0)", "constant_decay has no setting 'm'"),
    (X + Y + "infer carry=»state", "did you mean 'states'?"),
    (X + Y + "quantize weights=»1", "from 2 to 16"),
    (X + Y + "prepare »standardise", "did you mean 'standardize'?"),
    (X + Y + "augment »shift", "shift needs a value"),
    (X + Y + "augment flip, »none", "cannot be combined"),
    (X + Y + "augment »2", "expected shift(…), flip, rotate(…) or none"),
    (X + Y + "»augment shift(4)", "4×4 image out of view"),
    ("input x: 15\n" + Y + "»augment flip", "declare the shape"),
]


@pytest.mark.parametrize(("marked", "message"), CASES, ids=[message for _, message in CASES])
def test_invalid_program(marked, message):
    with pytest.raises(SourceError) as caught:
        parse_network(marked.replace("»", ""))
    (diagnostic,) = caught.value.diagnostics
    assert diagnostic.span.start == marked.index("»")
    assert message in str(diagnostic)


def test_independent_mistakes_come_together_in_the_order_of_the_text():
    with pytest.raises(SourceError) as caught:
        parse_network("schedule cyclic(n=0, gamma=2)\n" + hidden("dropout(dense(x, 0), 1)"))
    assert [d.message.split()[0] for d in caught.value.diagnostics] == ["n", "gamma", "units", "p"]
