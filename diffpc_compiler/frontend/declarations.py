"""Reads one `input`, `latent`, `layer` or `output` statement, with its overrides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from diffpc_compiler.frontend import expressions, values
from diffpc_compiler.frontend.expressions import Application, Changes, Mention, Resolved, Shapes
from diffpc_compiler.frontend.functions import DROPOUT_RATE, LOSSES, OUTER
from diffpc_compiler.frontend.overrides import value_of
from diffpc_compiler.frontend.signatures import Bound, Signature
from diffpc_compiler.frontend.terms import find_terms, pick_term
from diffpc_compiler.frontend.values import Flag, Interval, Real, Shape, Type
from diffpc_compiler.network import Connection, Layer
from diffpc_compiler.support.caching import cached_property
from diffpc_dsl import Report, SourceError, Span, unparse
from diffpc_dsl.syntax import SHAPE_KEYWORDS, Call, Declaration, Override

_INPUT: dict[str, Type] = {"shape": Shape(), "range": Interval()}
_WEIGHTED: dict[str, Type] = {
    "error_scale": values.ERROR_SCALE,
    "bits": values.WEIGHT_BITS,
    "learn": Flag(),
}
_LATENT: dict[str, Type] = {"gamma": values.automatic(values.FRACTION)}
_OUTPUT: dict[str, Type] = {**_WEIGHTED, "loss_weight": Real(0.01, 1)}
_INNER: dict[str, Type] = {**_WEIGHTED, **_LATENT}
LAYER_OPTIONS: dict[str, Type] = {**_INNER, **_OUTPUT}
"""What may follow a layer's expression. Each is a field of `Layer`. An output does not relax."""
# An override can add dropout to a layer that was written without it.
_HIDDEN: dict[str, Type] = {**_INNER, "dropout": DROPOUT_RATE}


@dataclass(frozen=True)
class Definition:
    """A declaration that is valid by itself. An input or a latent has no expression."""

    declaration: Declaration
    expression: Resolved | None
    options: Mapping[str, Any]

    @property
    def kind(self) -> str:
        return self.declaration.keyword.word

    @cached_property
    def mentions(self) -> list[Mention]:
        return list(expressions.mentions(self.expression)) if self.expression else []

    def shape(self, known: Shapes) -> tuple[int, ...] | None:
        if self.expression is None:
            return tuple(self.options["shape"])
        return expressions.shape_of(self.expression, known)

    def build(self, shapes: Shapes) -> tuple[Layer, list[Connection]]:
        """The layer and the connections into it, given the shapes of the layers that it reads."""
        name = self.declaration.name.text
        options = {key: self.options[key] for key in LAYER_OPTIONS if key in self.options}
        if self.kind == "input":
            return Layer(name, "input", self.options["shape"], range=self.options["range"]), []
        if self.expression is None:
            return Layer(name, "hidden", self.options["shape"], is_latent=True, **options), []
        signal = expressions.evaluate(self.expression, name, shapes)
        layer = Layer(
            name,
            "output" if self.kind == "output" else "hidden",
            signal.shape,
            signal.activation,
            signal.biases,
            self.options.get("dropout", signal.dropout),
            **options,
            loss=signal.loss,
            definition=unparse(expressions.prediction(self.expression, defaults=True)),
        )
        return layer, [replace(c, term=term) for term, c in enumerate(signal.connections)]


def read_declaration(declaration: Declaration, overrides: Sequence[Override]) -> Definition:
    name, report, unmatched = declaration.name.text, Report(), Report()
    kind = declaration.keyword.word
    is_output = kind == "output"
    if kind == "input":
        if declaration.options:
            raise SourceError.at(
                declaration.options[0].span,
                "an input takes no options",
                "a shape goes in square brackets, as in [28, 28]",
            )
        signature = Signature(name, _INPUT, defaults={"range": None})
        bound: Bound = {"shape": declaration.value}
        bound |= {"range": declaration.range} if declaration.range else {}
    elif kind == "latent":
        if declaration.range:
            raise SourceError.at(declaration.range.span, "only an input has a range")
        signature = Signature(name, {"shape": Shape(), **_LATENT})
        bound = {"shape": declaration.value}
        bound |= Signature(name, _LATENT).bind(declaration.options, report)
    else:
        signature = Signature(name, _OUTPUT if is_output else _HIDDEN)
        written = Signature(name, _OUTPUT if is_output else _INNER)
        bound = written.bind(declaration.options, report)

    own, changes = _split_overrides(overrides, declaration, signature, unmatched)
    expression = None
    with report.gather():
        if kind not in SHAPE_KEYWORDS:
            expression = expressions.resolve(declaration.value, changes)
            expression = _as_output(expression) if is_output else _as_hidden(expression)
        # Which settings the layer has depends on its expression, so that must be right first.
        unmatched.check()
    options = signature.read(bound | own, report)
    report.check()
    return Definition(declaration, expression, options)


def _split_overrides(
    overrides: Sequence[Override], declaration: Declaration, signature: Signature, report: Report
) -> tuple[Bound, Changes]:
    """The overrides of the layer's own settings, and those of the calls in its expression."""
    own: Bound = {}
    changes: dict[Span, Bound] = defaultdict(dict)
    terms = find_terms(declaration.value) if overrides else []
    inner = {n: t.function.signature.parameters[n] for t in terms for n in t.function.settings}
    settable = replace(signature, parameters={**inner, **signature.parameters})
    for override in overrides:
        if not override.key:
            message = f"name a setting of the layer, as in {signature.name}.units=100"
            raise SourceError.at(override.subject.span, message)
        with report.gather():
            key, term = settable.parameter(override.key), pick_term(terms, override)
            (changes[term.call.span] if term else own)[key] = value_of(override)
    return own, changes


def _as_output(output: Resolved) -> Resolved:
    """An output's expression, in which a function around the term is a loss."""
    if not (isinstance(output, Application) and output.function.role in OUTER):
        return output
    assert isinstance(output.node, Call)
    function = output.node.function
    if function.word not in LOSSES:
        hint = "an output is a term, which may be inside softmax(…) or sigmoid(…)"
        raise SourceError.at(function.span, f"an output cannot have {function.word}", hint)
    return replace(output, function=LOSSES[function.word])


def _as_hidden(layer: Resolved) -> Resolved:
    outer = layer
    while isinstance(outer, Application) and outer.function.role in OUTER:
        if outer.function is LOSSES["softmax"]:
            hint = "it chooses the loss, as in `output label = softmax(dense(hidden, 10))`"
            raise SourceError.at(outer.node.span, "only an output can have softmax", hint)
        (outer,) = outer.operands
    return layer
