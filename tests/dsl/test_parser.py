import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diffpc_dsl import SourceError, parse, parse_file, parse_override, unparse
from diffpc_dsl.limits import MAX_CHARACTERS, MAX_NESTING, MAX_STATEMENTS, MAX_TOKENS
from diffpc_dsl.syntax import (
    Argument,
    Call,
    Declaration,
    List,
    Name,
    Number,
    Override,
    Program,
    Setting,
    Sum,
)

CLEAN = """\
input image: [3, 32, 32] in [-1, 1]
layer mixed = relu(conv(image, 3, kernel=[3, 5]) + image), error_scale=0.5
output label = dense(maxpool(mixed, 2), 10)
augment shift(2), flip
"""


def test_builds_the_tree_with_spans():
    (statement,) = parse("# title\nlayer h = f(x, k=[1,  # why (\n 2.5]) + y, s=-3").statements
    k = Argument(Name("k"), List((Number(1), Number(2.5))))
    call = Call(Name("f"), (Argument(None, Name("x")), k))
    option = Argument(Name("s"), Number(-3))
    assert statement == Declaration(
        Name("layer"), Name("h"), Sum((call, Name("y"))), None, (option,)
    )
    span = statement.value.terms[0].arguments[1].value.items[1].span
    assert (span.line, span.column, span.text) == (3, 2, "2.5")


def test_prints_what_it_read():
    assert unparse(parse(CLEAN)) == CLEAN


def test_keywords_can_be_names():
    text = "input input: 4\nlayer in = f(input)\nlayer layer = in\noutput output = layer\n"
    assert unparse(parse(text)) == text


def test_parses_an_override():
    seven = (Argument(None, Number(7)),)
    assert parse_override(" schedule.n = 7") == Override(Name("schedule"), Name("n"), seven)


SAVED = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "no last newline": CLEAN.rstrip(),
    "blank lines and indents": CLEAN.replace("\n", " \n\n \t\n  "),
    "trailing commas": CLEAN.replace("]", ",]").replace("10)", "10,)").replace("\n", ",\n"),
    "comments": CLEAN.replace("\n", " # γ; “it’s” ([\n"),
    "lines broken in brackets": CLEAN.replace("(", "(\n  # note\n\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_reads_text_as_people_save_it(name, tmp_path):
    path = tmp_path / "net.dpc"
    path.write_bytes(SAVED[name].encode())
    assert parse_file(path) == parse(SAVED[name]) == parse(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_names_the_encoding_as_the_cause(encoding, tmp_path):
    path = tmp_path / "net.dpc"
    path.write_bytes(f"# café\n{CLEAN}".encode(encoding))
    with pytest.raises(SourceError, match=r"net\.dpc:1:1: error: this is not UTF-8"):
        parse_file(path)


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("input x = [4]", 9, "expected ':', found '='"),
        ("layer h: f(x)", 8, "expected '=', found ':'"),
        ("layer h =", 10, "expected a name or a number, found the end of the line"),
        ("layer h = f(x 4)", 15, "found '4'"),
        ("input x: 4 inside", 12, "found 'inside'"),
        ("inptu x: [4]", 1, "did you mean 'input'?"),
        ("layer h = f(g(x)", 12, "'(' is never closed"),
        ("layer h = f(x))", 15, "')' closes nothing"),
        ("input x: [4)", 12, "expected ']', found ')'"),
        ("prime graded; learn sgd", 13, "one statement a line"),
        ("learn sgd(decay=“none”)", 17, "no quotation marks"),
        ("input x: 4 in [−1, 1]", 16, "write a minus sign as '-'"),
        ("input café: 4", 10, "U+00E9"),
        ("input x: [1,024]", 13, "leading zero"),
        ("learn sgd(lr=1e999)", 14, "too large"),
        ("input x: " + "9" * 5000, 10, "number is longer than"),
        ("input " + "x" * 65 + ": 4", 7, "name is longer than"),
        ("a " + "(" * 5_000, 3 + MAX_NESTING, "nest more than"),
        ("#" * (MAX_CHARACTERS + 1), 1, "text is longer than"),
        ("# a\rb " + "1," * (MAX_TOKENS // 2), 1, "names, numbers and signs"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_syntax_error(text, column, message):
    with pytest.raises(SourceError) as caught:
        parse(text)
    (diagnostic,) = caught.value.diagnostics
    assert (diagnostic.span.line, diagnostic.span.column) == (1, column)
    assert message in str(diagnostic)


def test_recovers_at_the_next_statement():
    with pytest.raises(SourceError) as caught:
        parse("layer a = f(x,\n  4\nlayer b = f(a)\nlayer c f(b)\n\nlayer d = f(c,\n 4 5)\nprime x")
    assert [diagnostic.span.line for diagnostic in caught.value.diagnostics] == [1, 4, 7]


def test_nesting_at_the_limit_fits_the_stack():
    text = "layer h = " + "f(k=x + " * MAX_NESTING + "x" + ")" * MAX_NESTING + "\n"
    assert unparse(parse(text)) == text


names = st.sampled_from(["x", "Relu6", "_a", "in", "input", "e5"]).map(Name)
numbers = (st.integers(-(10**20), 10**20) | st.floats(allow_nan=False, allow_infinity=False)).map(
    Number
)


def tuples(elements, min_size=0):
    return st.lists(elements, min_size=min_size, max_size=3).map(tuple)


def arguments(values):
    return tuples(st.builds(Argument, st.none() | names, values))


expressions = st.recursive(
    names | numbers,
    lambda inner: (
        tuples(inner).map(List)
        | tuples(inner, 2).map(Sum)
        | st.builds(Call, names, arguments(inner))
    ),
    max_leaves=6,
)
options = arguments(expressions)
statements = st.one_of(
    st.builds(Setting, st.just(Name("learn")), options),
    st.builds(Declaration, st.just(Name("layer")), names, expressions, st.none(), options),
    st.builds(Declaration, st.just(Name("INPUT")), names, expressions, expressions, options),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(tuples(statements).map(Program))
def test_print_then_parse_gives_the_same_tree(program):
    assert parse(unparse(program)) == program


def test_parsing_stops_at_the_limit_on_statements():
    with pytest.raises(SourceError, match=f":{MAX_STATEMENTS + 1}:1: error: a file has at most"):
        parse("a\n" * (MAX_STATEMENTS + 2))


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("input x: (8, 8)", "square brackets"),
        ("layer h = conv(x, 4, kernel=(3, 5))", "square brackets"),
        ("h = relu(dense(x, 4))", "starts with a keyword"),
    ],
)
def test_habits_from_python_get_a_hint(text, hint):
    with pytest.raises(SourceError, match=hint):
        parse(text)
