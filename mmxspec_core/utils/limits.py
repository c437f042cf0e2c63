"""The limits on input, and the cores and memory that this process's container or cluster job allows."""

import math
import os
import re
from pathlib import Path

import psutil

from mmxspec_core.utils.errors import InputError

MAX_MEGAPIXELS = 64
MAX_CLASSES = 2000  # LVIS has 1,203.
MAX_BOXES_PER_IMAGE = 10_000  # including ignore regions
MAX_YAML_KIB = 256
MAX_YAML_VALUES = 10_000  # with aliases expanded
MAX_YAML_DEPTH = 32
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUP = Path("/proc/self/cgroup")


def check_class_count(class_count: int, path: object) -> None:
    if class_count > MAX_CLASSES:
        raise InputError(f"has {class_count:,} classes, more than the limit of {MAX_CLASSES:,}", path)


def check_box_count(box_count: int, path: object, image: str = "one image") -> None:
    if box_count > MAX_BOXES_PER_IMAGE:
        raise InputError(f"has {box_count:,} boxes for {image}, more than the limit of {MAX_BOXES_PER_IMAGE:,}", path)


def _read_cgroup_limits(name: str) -> list[list[int]]:
    """Return the limits that are set in this process's control group and in its ancestors."""
    own_cgroup = _OWN_CGROUP.read_text().rpartition("0::")[2].strip() if _OWN_CGROUP.exists() else ""
    directory = Path(own_cgroup.lstrip("/"))
    files = [_CGROUPS / cgroup / name for cgroup in (directory, *directory.parents)]
    limits = [file.read_text().split() for file in files if file.exists()]
    return [list(map(int, limit)) for limit in limits if limit[0] != "max"]


def _count_local_ranks() -> int:
    names = "LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"
    count = next((os.environ[name] for name in names if name in os.environ), "1")
    return int(re.split(r"\D", count)[0])  # Slurm writes 4(x2) for four on each of two nodes.


def count_usable_cores() -> int:
    process, total = psutil.Process(), os.cpu_count() or 1
    quotas = [math.ceil(quota / period) for quota, period in _read_cgroup_limits("cpu.max")]
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else total
    return max(min(allowed, min([total, *quotas]) // _count_local_ranks()), 1)


def get_usable_memory() -> int:
    """Return the memory available to this process, in bytes."""
    limits = [limit for (limit,) in _read_cgroup_limits("memory.max")]
    return min([psutil.virtual_memory().available, *limits]) // _count_local_ranks()
