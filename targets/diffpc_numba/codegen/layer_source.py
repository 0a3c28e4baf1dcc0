"""Printing a layer's programs as a module of kernels."""

import re
from collections.abc import Mapping

from diffpc_compiler.backend import storage
from diffpc_compiler.ir import Core, Phase, Program, Stage, indent
from diffpc_numba.codegen.kernel_source import KernelPrinter
from diffpc_numba.runtime.plans import field

HEADER = '''\
"""One kind of layer, printed from its unit programs. Kernels take `LANES` neurons at a time."""

import numpy as np

from diffpc_compiler.native import Kernel, Pointer, Struct
from diffpc_compiler.native.simd import any_of, cast, maximum, minimum, round_shift, scale
from diffpc_compiler.native.simd import count_ones, store, total, where
from diffpc_numba.runtime.neurons import CHANGING, LANES, first_lanes, load, splat
from diffpc_numba.runtime.ports import Port, add_to_tally, append, report
from diffpc_numba.runtime.schedule.active_set import RowRanges
'''


def layer_source(core: Core, stages: Mapping[Phase, Stage]) -> str:
    parts, listing = [HEADER.rstrip()], []
    for phase, program in core.programs.items():
        stage = stages[phase]
        variants: dict[str, Program] = {phase: program} if program else {}
        if program.on_tick and stage.n > 1 and not stage.fused:
            variants[f"{phase}_later"] = Program(on_tick=program.on_tick)
        for name, variant in variants.items():
            parts += _kernel(KernelPrinter(core, phase, variant, stage), name)
        if variants:
            listing.append(f"{phase!r}: [{', '.join(variants)}],")
    table = ["# For each phase: a cycle's first tick, and any later ones.", "KERNELS = {"]
    return "\n\n\n".join([*parts, "\n".join([*table, *indent(listing), "}"])]) + "\n"


def _kernel(printer: KernelPrinter, name: str) -> list[str]:
    """The kernel's struct, and the kernel."""
    struct = name.title().replace("_", "")
    kernel = "\n".join(printer.kernel(name, struct))
    members = _fields(printer.core, kernel)
    members += [f"faults = {list(printer.checks)!r}"] if printer.checks else []
    if registers := printer.packed_registers:
        members.append(f"packed_registers = {registers!r}")
    return ["\n".join([f"class {struct}(Struct):", *indent(members)]), kernel]


def _fields(core: Core, kernel: str) -> list[str]:
    """The struct's fields: each `layer.name` that the kernel reads, with its type."""
    kinds = dict.fromkeys(("status", "must_run"), "Pointer[np.int32]")
    kinds |= {"fault": "Pointer[np.int64]", "rows": "RowRanges"}
    kinds |= {field(n): f"Pointer[np.{storage(f.bits).__name__}]" for n, f in core.formats.items()}
    kinds |= {field(name): "Pointer[np.int64]" for name in core.tables}
    kinds |= {field(port): "Port" for port in core.ports()}
    used = sorted(set(re.findall(r"\blayer\.(\w+)", kernel)))
    return [f"{name}: {kinds.get(name, 'int')}" for name in used]
