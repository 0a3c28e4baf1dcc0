"""The `-o` of the commands that train: what the user is told when a run ends or stops."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from typer import Exit

from diffpc_compiler.cli.options import INTERRUPTED, tell
from diffpc_compiler.storage.run_files import checkpoint_path


@contextmanager
def advice_on_stopping(
    output: Path | None, option: str, *errors: type[Exception]
) -> Iterator[None]:
    """After Ctrl-C or one of the `errors`, name the option that goes on from the checkpoint."""
    stops: tuple[type[BaseException], ...] = KeyboardInterrupt, *errors
    try:
        yield
    except stops as stop:
        if output and (checkpoint := checkpoint_path(output)).exists():
            tell(f"to go on, run the same command with {option.format(checkpoint)}")
        if isinstance(stop, KeyboardInterrupt):
            raise Exit(INTERRUPTED) from None
        raise


def tell_saved(output: Path | None) -> None:
    tell(f"the model is in {output}" if output else "not saved: add -o model.safetensors")
