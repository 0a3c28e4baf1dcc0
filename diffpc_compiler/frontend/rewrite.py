"""Writes overrides into a text, and leaves its comments and layout as they are."""

from collections.abc import Sequence
from dataclasses import replace

from diffpc_compiler.frontend.declarations import LAYER_OPTIONS
from diffpc_compiler.frontend.elaborate import elaborate
from diffpc_compiler.frontend.format import format_network, setting_arguments
from diffpc_compiler.frontend.functions import FUNCTIONS
from diffpc_compiler.frontend.overrides import value_of
from diffpc_compiler.frontend.read_settings import read_kind
from diffpc_compiler.frontend.signatures import Signature
from diffpc_compiler.frontend.statements import STATEMENTS, Fields, Kinds, Switches, to_values
from diffpc_compiler.frontend.terms import find_terms, pick_term
from diffpc_compiler.network import Network
from diffpc_dsl import Report, SourceError, Span, parse, parse_override, unparse
from diffpc_dsl.syntax import Argument, Call, Declaration, Expression, Name, Override, Setting

_BOM = "\ufeff"


def rewrite(text: str, overrides: Sequence[str]) -> str:
    """Text that means by itself what `text` means with these overrides."""
    network = elaborate(parse(text), overrides)
    needed = list(overrides)
    for override in overrides:  # one that changes nothing would only clutter the text
        others = needed.copy()
        others.remove(override)
        if _means(network, text, others):
            needed = others

    edited = "".join(f"{line}\n" for line in text.removeprefix(_BOM).splitlines())
    edited = _edit(edited, [parse_override(override) for override in needed], network)
    if not _means(network, edited, ()):  # the meaning matters more than the layout
        edited = format_network(network)
    newline = "\r\n" if "\r\n" in text else "\n"
    return _BOM * text.startswith(_BOM) + edited.replace("\n", newline)


def _means(network: Network, text: str, overrides: Sequence[str]) -> bool:
    try:
        return elaborate(parse(text), overrides) == network
    except SourceError:
        return False


def _edit(text: str, overrides: Sequence[Override], network: Network) -> str:
    """The text with each override, in the order they apply: statements, kinds, then values."""
    for override in overrides:
        if override.subject.word not in STATEMENTS:
            text = _edit_layer(text, override)
    for keyword, form in STATEMENTS.items():
        own = [each for each in overrides if each.subject.word == keyword]
        for whole in (each for each in own if not each.key):
            text = _put(text, keyword, whole.arguments)
        if not (changes := [(each.key, value_of(each)) for each in own if each.key]):
            continue
        if isinstance(form, Switches):
            values = to_values(network.settings)[keyword]
            text = _put(text, keyword, setting_arguments(keyword, values, None))
            continue
        if isinstance(form, Kinds):
            text = _edit_kind(text, keyword, form, changes)
        for key, value in changes:
            if key.word != "kind":
                text = _edit_value(text, keyword, form, key.word, value)
    return text


def _setting(text: str, keyword: str) -> Setting | None:
    settings = (each for each in parse(text).statements if isinstance(each, Setting))
    return next((each for each in settings if each.keyword.word == keyword), None)


def _put(text: str, keyword: str, arguments: tuple[Argument, ...]) -> str:
    """Give a statement these arguments, adding it if the text lacks it."""
    written = ", ".join(map(unparse, arguments))
    if not (setting := _setting(text, keyword)):
        return f"{text}{keyword} {written}\n"
    if not setting.arguments:
        return _append(setting.span, f" {written}")
    return _replace(replace(setting.span, start=setting.arguments[0].span.start), written)


def _edit_kind(
    text: str, keyword: str, form: Kinds, changes: Sequence[tuple[Name, Expression]]
) -> str:
    setting = _setting(text, keyword)
    signature, carried = read_kind(keyword, form, setting, changes, Report())
    if setting:
        name, arguments = _parts(setting.arguments[0].value)
        if len(arguments) == len(carried) and signature.bind(arguments, Report()) == carried:
            return text if name.word == signature.name else _replace(name.span, signature.name)
    kind = Name(signature.name)
    named = tuple(Argument(Name(key), value) for key, value in carried.items())
    return _put(text, keyword, (Argument(None, Call(kind, named) if named else kind),))


def _edit_value(text: str, keyword: str, form: Kinds | Fields, key: str, value: Expression) -> str:
    added = (Argument(Name(key), value),)
    if not (setting := _setting(text, keyword)):
        return _put(text, keyword, added)
    if isinstance(form, Fields):
        return _assign(form.signature, setting.arguments, key, value)
    name, arguments = _parts(kind := setting.arguments[0].value)
    if not arguments:
        return _replace(kind.span, unparse(Call(name, added)))
    return _assign(form.by_name[name.word], arguments, key, value)


def _edit_layer(text: str, override: Override) -> str:
    assert override.key
    layers = (each for each in parse(text).statements if isinstance(each, Declaration))
    layer = next(each for each in layers if each.name == override.subject)
    key, value, whole = override.key.word, value_of(override), layer.value
    if term := pick_term(find_terms(whole), override):
        return _assign(term.function.signature, term.call.arguments, key, value)
    new = unparse(value)
    if key == "shape":
        return _replace(whole.span, new)
    if key == "range":
        return _replace(layer.range.span, new) if layer.range else _append(whole.span, f" in {new}")
    if key == "dropout":
        if isinstance(whole, Call) and whole.function.word == "dropout":
            return _assign(FUNCTIONS["dropout"].signature, whole.arguments, "p", value)
        return _replace(whole.span, f"dropout({whole.span.text}, {new})")
    if layer.options:
        return _assign(Signature(layer.name.text, LAYER_OPTIONS), layer.options, key, value)
    return _append(layer.span, f"{'' if layer.span.text.endswith(',') else ','} {key}={new}")


def _assign(
    signature: Signature, arguments: Sequence[Argument], key: str, value: Expression
) -> str:
    """Replace an argument's value, named or not, or else add it after the last argument."""
    if old := signature.bind(arguments, Report()).get(key):
        return _replace(old.span, unparse(value))
    return _append(arguments[-1].span, f", {key}={unparse(value)}")


def _parts(node: Expression) -> tuple[Name, tuple[Argument, ...]]:
    assert isinstance(node, Call | Name)
    return (node.function, node.arguments) if isinstance(node, Call) else (node, ())


def _replace(span: Span, new: str) -> str:
    """The span's whole text with `new` in its place, and the last line break that parsing drops."""
    return f"{span.source.text[: span.start]}{new}{span.source.text[span.end :]}\n"


def _append(span: Span, new: str) -> str:
    return _replace(span, span.text + new)
