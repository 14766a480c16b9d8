"""Track which Numba kernels this process has loaded, without importing Numba."""

from enum import Enum, auto

lazy from numba.core import config as numba_config

KERNEL_LOAD_SECONDS = 0.35  # time to import Numba and load cached kernels


class KernelSet(Enum):
    """A group of kernels that is imported together."""

    DENSE = auto()
    INVERTED_INDEX = auto()
    NAN_SEARCH = auto()


_loaded_kernel_sets: set[KernelSet] = set()


def register_kernel_set(kernel_set: KernelSet) -> None:
    """Record that `kernel_set` is loaded. Its module calls this on import."""
    _loaded_kernel_sets.add(kernel_set)


def is_kernel_set_loaded(kernel_set: KernelSet) -> bool:
    return kernel_set in _loaded_kernel_sets


def is_jit_enabled() -> bool:
    """Return False under NUMBA_DISABLE_JIT, since the kernels cannot run as plain Python. This imports Numba."""
    return not numba_config.DISABLE_JIT
