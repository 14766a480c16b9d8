"""Read the limits that Linux control groups put on this process, as in a container or a batch job."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS_DIRECTORY = Path("/proc/self")


def read_memory_limits() -> list[int]:
    """Return the memory limits in bytes. All of them apply."""
    return [
        limit
        for directory in _iterate_cgroup_directories("memory")
        for limit in _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    ]


def read_cpu_limits() -> list[int]:
    """Return the CPU quotas, each rounded up to whole cores."""
    limits = []
    for directory in _iterate_cgroup_directories("cpu"):
        match _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return limits


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directory of the process's control group, and those of its ancestors."""
    paths_by_controller = {}
    for line in _read_text(PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths_by_controller.update(dict.fromkeys(controllers.split(","), path))
    # Version 1 has a hierarchy per controller. Version 2 has one, listed with an empty controller name.
    for line in _read_text(PROCESS_DIRECTORY / "mountinfo").splitlines():
        mount_fields = line.split()
        is_version_2 = "cgroup2" in mount_fields
        if is_version_2 or ("cgroup" in mount_fields and controller in mount_fields[-1].split(",")):
            mount_root, mount_point = mount_fields[3:5]
            with suppress(KeyError, ValueError):  # This mount exposes another part of the hierarchy.
                cgroup_path = Path(paths_by_controller["" if is_version_2 else controller]).relative_to(mount_root)
                yield from (mount_point / group for group in (cgroup_path, *cgroup_path.parents))


def _read_integers(directory: Path, *file_names: str) -> list[int]:
    """Return the integers in those of the files that exist. `max` and -1 mean no limit, and are skipped."""
    return [int(token) for name in file_names for token in _read_text(directory / name).split() if token.isdecimal()]


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
