"""The commands `diffpc` and `diffpc-compile`.

Each module in `commands` lists its own in `COMMANDS`. A command imports what it needs when it
runs, so that `--help` and `check` answer at once.
"""

import pkgutil
import sys
from importlib import import_module

import typer

from diffpc_compiler.cli import commands
from diffpc_compiler.errors import DiffPCError
from diffpc_compiler.support.console import spell_out_symbols
from diffpc_dsl import SourceError


def diffpc() -> None:
    _run(*(module.name for module in pkgutil.iter_modules(commands.__path__)))


def diffpc_compile() -> None:
    _run("compile")


def _run(*modules: str) -> None:
    spell_out_symbols()
    app = typer.Typer(
        help="Compile, train and run spiking networks that learn by Difference Predictive Coding.",
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    if sys.argv[1:] == ["--version"]:
        from importlib.metadata import version

        print(version("diffpc-compiler"))
        return
    for module in modules:
        for name, command in import_module(f"{commands.__name__}.{module}").COMMANDS.items():
            app.command(name)(command)
    try:
        app()
    except SourceError as error:
        sys.exit(str(error))
    except DiffPCError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory. Use a smaller network, or lower learn.batch")
    except Exception as error:
        from diffpc_compiler.support.plugins import blame

        if message := blame(error):
            sys.exit(f"error: {message}")
        raise
