"""Names for imported layers. A file's own are any text, so none reaches a network unchecked."""

import itertools
import re
from collections.abc import Iterable, Sequence

from diffpc_compiler.frontend.statements import STATEMENTS

LONGEST = 48
"""What is kept of a name. It leaves room for a number within the language's limit."""


def layer_names(names: Sequence[str]) -> list[str]:
    """A distinct name in the language for each of a file's. One that is valid stays as it is."""
    stems = [_valid(name) for name in names]
    taken = set[str]()
    numbers = sorted(range(len(names)), key=lambda at: stems[at] != names[at])
    for at in numbers:
        stem = stems[at]
        numbered = (f"{stem}_{n}" for n in itertools.count(2))
        stems[at] = claim(itertools.chain([stem], numbered), taken)
    return stems


def claim(candidates: Iterable[str], taken: set[str]) -> str:
    """The first that is not yet taken, which it then is."""
    taken.add(name := next(name for name in candidates if name not in taken))
    return name


def _valid(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return (f"_{name}" if name[:1] in "0123456789" or name.lower() in STATEMENTS else name)[
        :LONGEST
    ]
