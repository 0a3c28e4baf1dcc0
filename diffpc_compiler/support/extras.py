"""Optional packages, which only the features that use them need."""

from importlib.util import find_spec

from diffpc_compiler.errors import DiffPCError


def require(package: str, *, extra: str | None = None) -> None:
    """Explain how to install an optional package, before an import of it fails."""
    if find_spec(package) is None:
        raise DiffPCError(
            f'this needs the {package} package. In a clone: pip install ".[{extra or package}]"'
        )
