"""The chip's limits. `profile.json` holds the defaults, and a user's file overrides any of them."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from diffpc_compiler.backend import unknown
from diffpc_compiler.runtime import CompileError

DEFAULT = Path(__file__).with_name("profile.json")
VARIABLE = "DIFFPC_LOIHI2_PROFILE"
LAVA_LIMITS = {"weight_bits": 8, "accumulator_bits": 31, "payload_bits": 32}
"""The widest values that Lava's stock synapses can simulate, whatever the chip."""


@dataclass(frozen=True)
class Profile:
    weight_bits: int
    plastic_bits: int
    """The width of a stored weight under `learn local`."""
    state_bits: int
    accumulator_bits: int
    """The width of the sum of one tick's weighted spikes."""
    payload_bits: int
    neurons_per_core: int
    bytes_per_core: int
    cores_per_chip: int
    neurons_per_chip: int
    synapses_per_chip: int
    chips: int
    synaptic_operation_pj: float
    active_update_pj: float
    idle_update_pj: float
    weight_update_pj: float
    sources: Mapping[str, str]


def read_profile(path: str | PathLike[str] | None = None) -> Profile:
    """The defaults, changed by the file at `path` or else by the one that `VARIABLE` names."""
    entries = _read(DEFAULT)
    if chosen := path or os.environ.get(VARIABLE):
        changes = _read(Path(chosen))
        for name in sorted(changes.keys() - entries.keys()):
            raise CompileError(f"{chosen}: {unknown('limit', name, entries)}")
        entries |= changes
    values: dict[str, Any] = {name: value for name, (value, _) in entries.items()}
    return Profile(**values, sources={name: source for name, (_, source) in entries.items()})


def _read(path: Path) -> dict[str, tuple[float, str]]:
    try:
        entries = json.loads(path.read_bytes())
    except OSError as error:
        raise CompileError(f"cannot read the chip profile {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise CompileError(f"the chip profile {path} is not JSON: {error}") from None
    if not isinstance(entries, dict):
        raise CompileError(f'{path}: a chip profile is an object, such as {{"state_bits": 16}}')
    return {name: _entry(path, name, entry) for name, entry in entries.items()}


def _entry(path: Path, name: str, entry: Any) -> tuple[float, str]:
    """The value and source of an entry, which is a number or an object with those two keys."""
    fields = entry if isinstance(entry, dict) else {"value": entry}
    value: Any = fields.get("value")
    if name.endswith("_pj"):
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise CompileError(f"{path}: {name} must be a number, 0 or more, not {value!r}")
    elif type(value) is not int or value < 1:
        raise CompileError(f"{path}: {name} must be a whole number, 1 or more, not {value!r}")
    if value > LAVA_LIMITS.get(name, value):
        raise CompileError(f"{path}: Lava cannot simulate {name} above {LAVA_LIMITS[name]}")
    return value, str(fields.get("source", path))
