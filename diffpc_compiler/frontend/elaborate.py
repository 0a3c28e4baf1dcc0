"""Syntax tree to `Network`.

There are three rounds: statements by themselves, then the graph, then sizes. A round runs only
if those before it found nothing, so one mistake gives one message.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from diffpc_compiler.frontend import checks
from diffpc_compiler.frontend.building import build
from diffpc_compiler.frontend.declarations import Definition, read_declaration
from diffpc_compiler.frontend.implied import complete
from diffpc_compiler.frontend.overrides import Overrides, parse_overrides
from diffpc_compiler.frontend.read_settings import read_statement
from diffpc_compiler.frontend.statements import DEFAULTS, STATEMENTS, Values, from_values
from diffpc_compiler.network import Network
from diffpc_dsl import Report, SourceError, either, suggest
from diffpc_dsl.syntax import DECLARATION_KEYWORDS, Declaration, Override, Program, Setting


def elaborate(program: Program, overrides: Overrides = ()) -> Network:
    report = Report()
    declarations = [s for s in program.statements if isinstance(s, Declaration)]
    checks.layers_are_few(declarations)
    declared = _index_declarations(declarations, report)
    written, strays = _index_settings(program, report)
    # `layr h = …` has been reported, and is not also a reason to doubt the uses of `h`.
    names = [*declared, *(a.name.text for stray in strays for a in stray.arguments[:1] if a.name)]
    changes = _index_overrides(parse_overrides(overrides, report), names, report)

    definitions: dict[str, Definition] = {}
    for name, declaration in declared.items():
        with report.gather():
            definitions[name] = read_declaration(declaration, changes[name])
            checks.sources_exist(definitions[name], names)
    values: dict[str, Values] = {}
    for keyword in STATEMENTS:
        with report.gather():
            values[keyword] = read_statement(
                keyword, written.get(keyword), changes[keyword], report
            )
    if not strays:
        end = program.span.part(program.span.end, program.span.end)
        checks.has_both_ends(declarations, end, report)
    report.check()

    checks.connections_are_few(definitions.values())
    order = checks.acyclic_order(definitions)
    checks.layers_are_used(definitions, report)
    checks.outputs_feed_only_later_frames(definitions, report)
    report.check()

    network = Network(
        *build({name: definitions[name] for name in order}),
        places={name: node.span.place for name, node in {**declared, **written}.items()},
    )
    network = replace(network, settings=from_values(complete(network, values)))
    with report.gather():
        checks.parameters_are_few(network, declared)
    for rule in (checks.something_learns, checks.text_can_be_read_back):
        with report.gather():
            rule(network, declared[order[-1]])
    for keyword, check in (
        ("augment", checks.augmentation_has_an_image),
        ("infer", checks.latents_can_move),
        ("learn", checks.synapses_hold_their_weights),
    ):
        with report.gather():
            causes = [*changes[keyword], written.get(keyword), declared[order[0]]]
            check(network, next(filter(None, causes)).span)
    report.check()
    return network


def _index_declarations(
    declarations: Sequence[Declaration], report: Report
) -> dict[str, Declaration]:
    declared: dict[str, Declaration] = {}
    for declaration in declarations:
        with report.gather():
            checks.name_is_free(declaration.name, declared)
            declared[declaration.name.text] = declaration
            checks.name_is_not_reserved(declaration.name)
    return declared


def _index_settings(program: Program, report: Report) -> tuple[dict[str, Setting], list[Setting]]:
    """The settings statements by keyword, and the statements whose keyword is unknown."""
    written: dict[str, Setting] = {}
    strays = []
    for setting in (s for s in program.statements if isinstance(s, Setting)):
        keyword = setting.keyword
        if keyword.word not in STATEMENTS:
            strays.append(setting)
            hint = suggest(keyword.text, [*DECLARATION_KEYWORDS, *STATEMENTS])
            report.add(SourceError.at(keyword.span, f"unknown statement '{keyword.text}'", hint))
        elif first := written.get(keyword.word):
            message = f"{keyword.word} is already set on line {first.span.line}"
            report.add(SourceError.at(keyword.span, message))
        else:
            written[keyword.word] = setting
    return written, strays


def _index_overrides(
    overrides: Iterable[Override], layers: Collection[str], report: Report
) -> Mapping[str, list[Override]]:
    changes = defaultdict(list)
    for override in overrides:
        subject = override.subject
        if subject.word in STATEMENTS:
            changes[subject.word].append(override)
        elif subject.text in layers:
            changes[subject.text].append(override)
        else:
            message = f"there is no layer or statement called '{subject.text}'"
            keys = [f"'{k}.{subject.word}'" for k in STATEMENTS if subject.word in DEFAULTS[k]]
            hint = suggest(subject.text, [*layers, *STATEMENTS])
            if keys and not override.key:
                hint = f"did you mean {either(keys)}?"
            report.add(SourceError.at(subject.span, message, hint))
    return changes
