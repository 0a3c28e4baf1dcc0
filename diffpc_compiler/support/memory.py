"""How much more memory this process can have before the system refuses it, or kills it."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
CONTROLLERS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
"""For cgroups v2 and v1: the file of the limit, and the count of what cannot be dropped."""
NEGLIGIBLE = 32 << 20
"""A need of fewer bytes is within the error of any estimate, and is not checked."""


def shortage(need: int, purpose: str) -> str | None:
    """If this many more bytes cannot be had, the words that say so."""
    if need <= NEGLIGIBLE or need <= (room := available_memory()):
        return None
    wanted, left = (f"{size / 1e9:.3g} GB" for size in (need, room))
    return f"needs about {wanted} of memory to {purpose}, and {left} is available"


def available_memory() -> int:
    """In bytes: the least that the machine, any container and `ulimit -v` leave."""
    import psutil  # here, as most runs are too small to ask

    machine, process = psutil.virtual_memory(), psutil.Process()
    if sys.platform != "linux":  # these compress other programs or grow their swap, as needed
        return int(machine.total + psutil.swap_memory().free - process.memory_info().rss)
    rooms = [machine.available + psutil.swap_memory().free, *_cgroup_rooms()]
    if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        rooms.append(limit - process.memory_info().vms)
    return max(0, int(min(rooms)))


def _cgroup_rooms() -> Iterator[int]:
    """What each limit leaves, from this process's control group up. A container sees only some."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text("utf-8", "surrogateescape").splitlines():
            _, controller, path = line.split(":", 2)
            if controller in CONTROLLERS:
                group = PurePosixPath(path.lstrip("/"))
                for each in group, *group.parents:
                    with suppress(OSError, ValueError, KeyError):  # no such group, or "max"
                        yield _room(CGROUPS / controller / each, *CONTROLLERS[controller])


def _room(group: Path, limit: str, held: str) -> int:
    counts = dict(map(str.split, (group / "memory.stat").read_text("ascii").splitlines()))
    return int((group / limit).read_text("ascii")) - int(counts[held])
