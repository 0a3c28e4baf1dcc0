"""`tune`: a whole study, from its arguments to its files."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cache, partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path

from diffpc_compiler.backend.targets import find_target
from diffpc_compiler.data import Samples, split_indices
from diffpc_compiler.data.vocabulary import Vocabulary
from diffpc_compiler.errors import TuneError
from diffpc_compiler.frontend import Overrides, read_network
from diffpc_compiler.frontend.overrides import override_texts, split_overrides
from diffpc_compiler.frontend.rewrite import rewrite
from diffpc_compiler.learning.measuring import measured, unmeasured
from diffpc_compiler.learning.progress import say
from diffpc_compiler.network import Network
from diffpc_compiler.passes import Passes
from diffpc_compiler.passes.resolving import settable
from diffpc_compiler.runtime.intake import Intake, arranged, check_sequences
from diffpc_compiler.support.extras import require
from diffpc_compiler.support.files import check_folder, write_folder
from diffpc_compiler.tuning.journal import open_journal
from diffpc_compiler.tuning.page import study_page
from diffpc_compiler.tuning.pools import Pool, Say, run_all
from diffpc_compiler.tuning.processes import ProcessPool
from diffpc_compiler.tuning.runner import TrialRunner
from diffpc_compiler.tuning.searches import Search, make_search
from diffpc_compiler.tuning.selection import SelectionRule
from diffpc_compiler.tuning.space import Space, first_pipeline, read_space
from diffpc_compiler.tuning.study import Study
from diffpc_compiler.tuning.trials import NetworkTemplate, Trial

CHOSEN, PAGE = "chosen.dpc", "study.html"


def tune(
    source: str | PathLike[str],
    x: object,
    y: object,
    *,
    sequence: object = None,
    search: Space = (),
    trials: int | None = None,
    at_once: int = 4,
    validation: float = 0.2,
    test: tuple[object, ...] | None = None,
    max_ticks: int | None = None,
    max_bits: float | None = None,
    tolerance: float | None = None,
    folder: str | PathLike[str] | None = None,
    restart: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
    wait: float = 30,
    target: str = "numba",
    set: Overrides = (),
    epochs: int | None = None,
    seed: int = 0,
    passes: Passes = None,
    progress: bool | None = None,
) -> Study:
    """Search the settings of a `.dpc` file, or of `.dpc` text if `source` has more than one line.

    Trials learn from `x` and `y`, less the share `validation` that scores them. `test` scores only
    the chosen one, afterwards. `folder` gets the study's files, and the same call resumes from it.
    The other keywords are the options of `diffpc tune`.
    """
    _check_counts(1, trials=trials, at_once=at_once, workers=workers, epochs=epochs)
    _check_counts(0, seed=seed)
    if not (isinstance(wait, Real) and 0 < float(wait) < 1e9):
        raise TuneError(f"wait must be a number of seconds above 0, not {wait!r}")
    if not isinstance(validation, Real):
        raise TuneError("validation must be the share of x and y that scores trials, such as 0.2")
    if test is not None and not (isinstance(test, Sequence) and len(test) in (2, 3)):
        raise TuneError("test must be a pair, (x, y), or (x, y, sequence)")
    if scheduler is not None:
        require("distributed", extra="cluster")
        if workers > 1:
            raise TuneError("--workers starts processes here; leave it out to use the scheduler's")

    overrides = [*override_texts(set), *[f"learn.epochs={epochs}"] * bool(epochs)]
    template = template_of(source, overrides, passes)
    network, rule = template.network({}), SelectionRule(max_ticks, max_bits, tolerance)
    axes = read_space(search, template)
    strategy = make_search(template, axes, rule, trials, at_once, seed)
    training, held_back = _samples(network, (x, y, sequence), test)
    split_indices(training, validation, seed=0)  # to fail now, and not in every trial
    find_target(target)
    pipeline = first_pipeline(template, axes)
    runner = TrialRunner(template, training, validation, held_back, target, int(seed))

    tell, path = partial(say, shown=progress), None if folder is None else Path(folder)
    with ExitStack() as stack:
        recipe = runner.recipe(pipeline) | {"search": str(strategy)}
        if path and path.is_dir():
            check_folder(path, [CHOSEN, PAGE])
        journal = stack.enter_context(open_journal(path, recipe, restart=restart))
        tell(
            f"resuming {strategy}, with {len(journal)} done"
            if len(journal)
            else f"running {strategy}"
        )

        @cache  # a study that is finished already needs no workers
        def pool() -> Pool:
            return stack.enter_context(closing(_pool(runner, workers, scheduler, wait, tell)))

        def run(trials: Sequence[Trial]) -> list[Trial]:
            """The trials with their results. Only those that the journal lacks are run."""
            new = [trial for trial in trials if trial not in journal]
            in_pool = new and (workers > 1 or scheduler is not None)
            for trial in run_all(pool(), new, tell) if in_pool else map(runner.run, new):
                journal.add(trial)
                tell(trial)  # only now, so that a trial that has been shown is never lost
            return [journal[trial] for trial in trials]

        study = _run_study(runner, strategy, rule, run)
        if path:
            title = f"Tuning {Path(template.filename).name}"
            options = [key for key in study.varied if template.is_option(key)]
            texts = {CHOSEN: study.source, PAGE: study_page(study, title, options)}
            write_folder(path, {name: text.encode() for name, text in texts.items() if text})
    return study


def _run_study(
    runner: TrialRunner,
    search: Search,
    rule: SelectionRule,
    run: Callable[[Sequence[Trial]], list[Trial]],
) -> Study:
    done: list[Trial] = []
    while points := search.propose(done):
        done += run([Trial(number, point) for number, point in enumerate(points, len(done) + 1)])
    chosen, reason = rule.choose(done)
    if not chosen:
        return Study(done, rule, None, reason)
    source = rewrite(runner.template.text, runner.template.split(chosen.settings)[0])
    again = Trial(chosen.number, chosen.settings, is_final=True)
    final = run([again])[0] if runner.test else None
    return Study(
        done, rule, chosen, reason, source, final, runner.template.pipeline(chosen.settings)
    )


def _pool(runner: TrialRunner, workers: int, scheduler: str | None, wait: float, tell: Say) -> Pool:
    if scheduler is not None:
        from diffpc_compiler.tuning.cluster import DaskPool

        return DaskPool(runner, scheduler, wait, tell)
    return ProcessPool(runner, workers)


def _check_counts(least: int, **counts: object) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and int(count) >= least):
            raise TuneError(f"{name} must be a whole number, {least} or more, not {count!r}")


def template_of(
    source: str | PathLike[str], overrides: Sequence[str], passes: Passes
) -> NetworkTemplate:
    if not isinstance(source, str | PathLike):
        raise TuneError(f"tune takes a .dpc file or its text, not a {type(source).__name__}")
    if isinstance(source, str) and "\n" in source:
        return NetworkTemplate(source, "<text>", tuple(overrides), passes)
    own, _ = split_overrides(overrides, settable(passes))
    read_network(source, overrides=own)  # for its error if the file is unreadable
    return NetworkTemplate(
        Path(source).read_bytes().decode(), str(source), tuple(overrides), passes
    )


def _samples(
    network: Network, training: tuple[object, object, object], test: tuple[object, ...] | None
) -> tuple[Samples, Samples | None]:
    """Arrays in their own units, for each trial to scale. What no trial could take is refused."""
    x, y, _ = arranged(*training, network)
    names = Vocabulary().with_columns_of(x, y).with_classes_of(y, network.output, is_new=True)
    fresh = unmeasured(network)
    scaled = Intake(names, measured(network, fresh, Intake(names, fresh).unscaled(x, y)))

    def checked(x: object, y: object, sequence: object = None) -> Samples:
        check_sequences(network, sequence)
        x, y, sequences = arranged(x, y, sequence, network)
        scaled.labelled(x, y)
        rows = scaled.unscaled(x, y)
        return Samples(rows.x, rows.y, sequences.numbers if sequences else None)

    return checked(*training), checked(*test) if test else None
