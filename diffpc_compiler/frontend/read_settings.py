"""Reads one settings statement, with its overrides."""

from collections.abc import Sequence
from contextlib import suppress

from diffpc_compiler.frontend.implied import unwritten
from diffpc_compiler.frontend.overrides import value_of
from diffpc_compiler.frontend.signatures import Bound, Signature
from diffpc_compiler.frontend.statements import (
    DEFAULTS,
    STATEMENTS,
    Fields,
    Kinds,
    Switches,
    Values,
)
from diffpc_compiler.frontend.values import Choice, Flag
from diffpc_dsl import Report, SourceError, either
from diffpc_dsl.syntax import Argument, Call, Expression, Name, Override, Setting


def read_statement(
    keyword: str, written: Setting | None, overrides: Sequence[Override], report: Report
) -> Values:
    """A statement's values. Overrides apply from coarse to fine: statement, kind, then values."""
    changes: list[tuple[Name, Expression]] = []
    for override in overrides:
        if override.term:
            message = f"{keyword} has no terms, so write {keyword}.SETTING=VALUE"
            raise SourceError.at(override.term.span, message)
        if override.key:
            changes.append((override.key, value_of(override)))
        else:
            written = Setting(override.subject, override.arguments, span=override.span)
    if written and not written.arguments:
        raise SourceError.at(written.span, f"{keyword} needs a value", _usage(keyword))

    values = unwritten(keyword)
    match form := STATEMENTS[keyword]:
        case Kinds():
            signature, bound = read_kind(keyword, form, written, changes, report)
            changes = [(key, value) for key, value in changes if key.word != "kind"]
            values["kind"] = signature.name
        case Fields(signature):
            bound = signature.bind(written.arguments if written else (), report)
        case Switches(signature, off):
            bound = signature.bind(_switches(signature, written) if written else (), report)
            values |= off if written else {}
    for key, value in changes:
        with report.gather():
            bound[signature.parameter(key)] = value
    return values | signature.read(bound, report)


def read_kind(
    keyword: str,
    form: Kinds,
    written: Setting | None,
    changes: Sequence[tuple[Name, Expression]],
    report: Report,
) -> tuple[Signature, Bound]:
    """The kind that holds after `changes`, and those written arguments that it can use."""
    kinds = form.by_name
    choice = Choice(tuple(kinds))
    signature, bound = kinds[DEFAULTS[keyword]["kind"]], {}
    if written:
        first, *others = written.arguments
        if first.name or others:
            span = first.span if first.name else others[0].span
            raise SourceError.at(
                span, f"{keyword} takes one kind, with its values in brackets", _usage(keyword)
            )
        call = first.value if isinstance(first.value, Call) else None
        signature = kinds[choice.read(call.function if call else first.value, keyword)]
        bound = signature.bind(call.arguments if call else (), report)

    chosen = signature
    for key, value in changes:
        if key.word == "kind":
            chosen = kinds[choice.read(value, keyword)]
    for key, value in changes:
        implied = form.implied.get((chosen.name, key.word))
        if implied and not _accepts(chosen, key.word, value):
            chosen = kinds[implied]
    # A value carries over to another kind only where it means the same there.
    return chosen, {
        name: value
        for name, value in bound.items()
        if chosen.parameters.get(name) == signature.parameters[name]
    }


def _accepts(signature: Signature, name: str, value: Expression) -> bool:
    with suppress(KeyError, SourceError):
        signature.parameters[name].read(value, name)
        return True
    return False


def _switches(signature: Signature, written: Setting) -> list[Argument]:
    """Rewrites `shift(2), flip` as `shift=2, flip=true`, and `none` as nothing."""
    arguments = []
    for argument in written.arguments:
        match argument:
            case Argument(None, Name(word="none") as name):
                if len(written.arguments) > 1:
                    raise SourceError.at(name.span, "none cannot be combined with anything else")
            case Argument(None, Call(name, (Argument(None, value),))):
                arguments.append(Argument(name, value, span=argument.span))
            case Argument(None, (Name() as name) | Call(name, ())):
                if not isinstance(signature.parameters[signature.parameter(name)], Flag):
                    message = f"{name.word} needs a value, as in {name.word}(2)"
                    raise SourceError.at(argument.span, message)
                arguments.append(Argument(name, Name("true"), span=argument.span))
            case Argument(None, _):
                raise SourceError.at(
                    argument.span, f"{signature.name} cannot take this", _usage(signature.name)
                )
            case _:
                arguments.append(argument)
    return arguments


def _usage(keyword: str) -> str:
    match STATEMENTS[keyword]:
        case Kinds(signatures):
            forms = [f"{s.name}(…)" if s.parameters else s.name for s in signatures]
        case Fields(signature):
            forms = [f"{name}=…" for name in signature.parameters]
        case Switches(signature):
            types = signature.parameters
            forms = [n if isinstance(types[n], Flag) else f"{n}(…)" for n in types] + ["none"]
    return f"expected {either(forms)}"
