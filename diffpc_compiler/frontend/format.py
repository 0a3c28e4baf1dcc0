"""`Network` to canonical text."""

from collections.abc import Mapping

from diffpc_compiler.errors import CompileError
from diffpc_compiler.frontend.declarations import LAYER_OPTIONS
from diffpc_compiler.frontend.expressions import prediction, resolve
from diffpc_compiler.frontend.functions import RELU6
from diffpc_compiler.frontend.implied import implied_values
from diffpc_compiler.frontend.signatures import Signature
from diffpc_compiler.frontend.statements import (
    STATEMENTS,
    Fields,
    Kinds,
    Switches,
    Values,
    to_values,
)
from diffpc_compiler.frontend.values import literal
from diffpc_compiler.network import Layer, Network
from diffpc_dsl import parse_expression, unparse
from diffpc_dsl.syntax import Argument, Call, Declaration, Expression, Name, Program, Setting


def format_network(network: Network, *, defaults: bool = True) -> str:
    """Text that `parse_network` reads back as an equal network.

    It spells out every setting, so it keeps its meaning when a default changes.
    `defaults=False` gives the short form, which does not.
    """
    declarations = [_declaration(layer, defaults) for layer in network.layers if not layer.delay]
    values = to_values(network.settings)
    implied = {} if defaults else implied_values(network, values)
    settings = [
        Setting(Name(keyword), setting_arguments(keyword, values[keyword], implied.get(keyword)))
        for keyword in STATEMENTS
        if values[keyword] != implied.get(keyword)
    ]
    return "\n".join(unparse(Program(tuple(part))) for part in (declarations, settings) if part)


def _declaration(layer: Layer, defaults: bool) -> Declaration:
    name = Name(layer.name)
    if layer.role == "input":
        bounds = literal(layer.range) if layer.range else None
        return Declaration(Name("input"), name, literal(layer.shape), bounds)
    options = _named(
        {key: own for key in LAYER_OPTIONS if (own := getattr(layer, key)) != getattr(Layer, key)}
    )
    if layer.is_latent:
        return Declaration(Name("latent"), name, literal(layer.shape), options=options)

    if not layer.definition:
        raise CompileError(f"{layer.name} was not read from .dpc text, so it cannot be written")
    # A name prints as it stands, so only the short form has to parse the definition.
    value: Expression = Name(layer.definition)
    if not defaults:
        value = prediction(resolve(parse_expression(layer.definition), {}), defaults=False)
    if layer.activation == RELU6:
        value = _call("relu6", value)
    elif layer.activation != Layer.activation:
        value = _call(layer.activation.name, value, **layer.activation.options)
    if layer.loss.name:
        value = _call(layer.loss.name, value)
    if layer.dropout:
        value = _call("dropout", value, literal(layer.dropout))
    keyword = Name("output" if layer.role == "output" else "layer")
    return Declaration(keyword, name, value, options=options)


def setting_arguments(
    keyword: str, values: Values, defaults: Values | None
) -> tuple[Argument, ...]:
    def arguments(signature: Signature) -> tuple[Argument, ...]:
        usual = {} if defaults is None else {**defaults, **signature.defaults}
        return tuple(
            Argument(Name(name), literal(values[name], type))
            for name, type in signature.parameters.items()
            if (name, values[name]) not in usual.items()
        )

    match form := STATEMENTS[keyword]:
        case Kinds():
            kind, given = Name(values["kind"]), arguments(form.by_name[values["kind"]])
            return (Argument(None, Call(kind, given) if given else kind),)
        case Fields(signature):
            return arguments(signature)
        case Switches(_, off):
            on = [
                Name(name) if value is True else _call(name, literal(value))
                for name, value in values.items()
                if value != off[name]
            ]
            return tuple(Argument(None, switch) for switch in on or [Name("none")])


def _call(function: str, *unnamed: Expression, **named: object) -> Call:
    return Call(Name(function), (*(Argument(None, value) for value in unnamed), *_named(named)))


def _named(values: Mapping[str, object]) -> tuple[Argument, ...]:
    return tuple(Argument(Name(name), literal(value)) for name, value in values.items())
