"""From what a user or a model file asks for to the passes that run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.frontend.overrides import Overrides, PassOverride, split_overrides
from diffpc_compiler.passes.base import Pass, options_of
from diffpc_compiler.passes.options import checked, set_up
from diffpc_compiler.passes.pipeline import DEFAULT, GROUP, end_of_lowering
from diffpc_compiler.passes.spelling import name_in, options_in, read_value, split_list
from diffpc_compiler.support import plugins

Passes: TypeAlias = str | Pass | Sequence[str | Pass] | None
"""Passes separated by commas, or a list of them. See `resolve`."""


class Pipeline(tuple[Pass, ...]):
    """All the passes that run. Given as `passes`, it stands whole, where a list would be added."""

    text = ""
    """What `--passes` asks for it with, every option included."""


def resolve(passes: Passes = None) -> Pipeline:
    """The pipeline that `passes` asks for.

    `-name` drops a pass from the default pipeline. `+name`, `+file.py:Class` or a `Pass` object
    joins it after lowering, so that the optimising passes see what it did. Names with no sign
    spell out a whole pipeline instead. Options follow a name, as in `+name(a=1, b=true)`.
    """
    return configure(passes, ())[0]


def configure(
    passes: Passes, overrides: Overrides, saved: Sequence[str] = DEFAULT, origin: object = None
) -> tuple[Pipeline, list[str]]:
    """The pipeline with the overrides of its options, and the rest, which are the network's.

    Signs change the pipeline `saved`, which is that of the model file `origin`. Empty `passes`
    asks for the default one, whatever was saved.
    """
    asked, dropped = _requests(passes, saved, origin)
    rest, changes = split_overrides(overrides, _settable(asked))
    for change in changes:
        _check_override(change, [each.name for each in asked])
    pipeline = Pipeline(each.make(changes) for each in asked)
    written = (
        each.written + step.spelling.removeprefix(step.name)
        for each, step in zip(asked, pipeline, strict=True)
        if each.written
    )
    pipeline.text = ",".join([*dropped, *written])
    return pipeline, rest


def settable(passes: Passes) -> list[str]:
    """The names of the passes that have options. None is set up, as a search may supply some."""
    return _settable(_requests(passes, DEFAULT, None)[0])


@dataclass(frozen=True)
class _Request:
    """A pass that is not set up until all its options are known, as they may need each other."""

    name: str
    kind: type[Pass]
    options: Mapping[str, object] = field(default_factory=dict)
    written: str = ""
    """The user's name for it, with its sign."""
    instance: Pass | None = None

    def make(self, changes: Sequence[PassOverride]) -> Pass:
        own = {c.option: read_value(c.value) for c in changes if c.name == self.name}
        if self.instance and not own:
            return self.instance
        step = set_up(self.kind, {**self.options, **checked(self.kind, own)})
        _name_of(step)
        return step


def _requests(
    passes: Passes, saved: Sequence[str], origin: object
) -> tuple[list[_Request], list[str]]:
    """The whole pipeline, and the items that dropped a pass from it."""
    given = _items(passes)
    signed = [item[0] in "+-" for item in given if isinstance(item, str)]
    if any(signed) and not all(signed):
        raise CompileError("either give every pass a + or a -, or list the whole pipeline unsigned")
    if isinstance(passes, Pipeline) or not all(signed):
        return [_request(item, "") for item in given], []
    dropped = [item for item in given if isinstance(item, str) and item.startswith("-")]
    base = _without(saved if given or passes is None else DEFAULT, dropped)
    added = [_request(item, "+") for item in given if item not in dropped]
    return _joined(base, added, origin), dropped


def _settable(requests: Sequence[_Request]) -> list[str]:
    return [each.name for each in requests if plugins.options_of(each.kind)]


def _items(passes: Passes) -> list[str | Pass]:
    items = [passes] if isinstance(passes, str | Pass) else passes or ()
    split = (split_list(item) if isinstance(item, str) else [item] for item in items)
    given: list[str | Pass] = [item for parts in split for item in parts if item]
    if odd := [item for item in given if not isinstance(item, str | Pass)]:
        raise CompileError(f"{odd[0]!r} is not a pass. Give its name, or an instance of its class")
    return given


def _request(item: str | Pass, sign: str) -> _Request:
    if isinstance(item, Pass):
        name = _name_of(item)
        return _Request(name, type(item), options_of(item), sign + name, item)
    source = name_in(text := item.removeprefix("+").strip())
    kind = plugins.find("pass", GROUP, source, Pass)  # type: ignore[type-abstract]
    name = str(getattr(kind, "name", source))
    return _Request(name, kind, checked(kind, options_in(text)), sign + source)


def _name_of(step: Pass) -> str:
    if not isinstance(getattr(step, "name", None), str):
        raise CompileError(f'{type(step).__name__} has no name. Add name = "my-pass" to its class')
    return step.name


def _without(base: Sequence[str], dropped: Sequence[str]) -> list[str]:
    known = {*DEFAULT, *map(name_in, base)}
    for item in dropped:
        if item[1:] not in known:
            what = "default pass" if len(known) == len(DEFAULT) else "pass in this model called"
            raise CompileError(plugins.unknown(what, item[1:], known))
    return [text for text in base if f"-{name_in(text)}" not in dropped]


def _joined(base: Sequence[str], added: Sequence[_Request], origin: object) -> list[_Request]:
    """`base` with more passes. One that a model has already is given again, and runs only once."""
    joined, new = [], list(added)
    for text in base:
        again = (k for k, each in enumerate(new) if each.name == name_in(text))
        if text in DEFAULT or (at := next(again, None)) is None:
            joined.append(_recorded(text, origin))
        else:
            joined.append(_inheriting(new.pop(at), text))
    at = end_of_lowering([each.name for each in joined])
    return [*joined[:at], *new, *joined[at:]]


def _inheriting(request: _Request, text: str) -> _Request:
    """The request, with the saved value of each option that it does not name, if there is one."""
    try:
        saved = options_in(text)
    except CompileError:  # text could not hold them
        return request
    unnamed = plugins.options_of(request.kind) - request.options.keys()
    kept = checked(request.kind, {name: saved[name] for name in saved if name in unnamed})
    return replace(request, options={**kept, **request.options})


def _recorded(text: str, origin: object) -> _Request:
    """A pass that a file names. Opening a file must not run code that is not installed."""
    name = name_in(text)
    if origin is None:
        return replace(_request(text, ""), written="")
    remedy = f"Give it (--passes +FILE.py:CLASS), or leave it out (--passes=-{name})"
    if name not in plugins.installed(GROUP):
        raise DataError(f"{origin} was made with the pass {name}, which is not installed. {remedy}")
    try:
        return _recorded(text, None)
    except CompileError as error:
        raise DataError(f"{origin}: {error}. {remedy}") from None


def _check_override(change: PassOverride, names: Sequence[str]) -> None:
    key = f"{change.name}.{change.option}"
    if change.name in names:
        return
    if change.name in plugins.installed(GROUP):
        raise CompileError(
            f"{key} is an option of a pass that is not in the pipeline. "
            f"Add it with --passes +{change.name}"
        )
    known = {*names, *plugins.installed(GROUP)}
    raise CompileError(
        f"{key}: {plugins.unknown('pass', change.name, known)}, "
        "or add it with --passes +FILE.py:CLASS"
    )
