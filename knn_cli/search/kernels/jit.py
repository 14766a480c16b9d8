"""Decorators that compile with Numba, and cache kernels on disk if a directory is writable."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from knn_cli.search.kernels.cache import KernelCache

# Kernels allocate nothing. Without reference counts (_nrt), threads that share an array do not contend for it.
JIT_OPTIONS = frozendict(nogil=True, error_model="numpy", _nrt=False)


class _CompileListener(event.Listener):
    """Log one warning at the first compilation, to explain the delay."""

    message = "Compiling the search for this computer, which takes some seconds. Later runs reuse it."

    def on_start(self, compile_event: Any) -> None:
        if self.message and compile_event.data["dispatcher"].py_func.__module__.startswith("knn_cli."):
            logging.getLogger("knn_cli").warning(self.message)
            self.message = ""

    def on_end(self, compile_event: Any) -> None:
        pass


_listener = _CompileListener()
event.register("numba:compile", _listener)


def compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, **JIT_OPTIONS, **options)(function)
    try:
        dispatcher._cache = KernelCache(function)
    except RuntimeError:
        _listener.message = "Compiling the search. To do so only once, set NUMBA_CACHE_DIR to a writable directory."
    return dispatcher


def compile_subroutine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and that is too long to inline at each of its call sites."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **JIT_OPTIONS)(function)


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call, and inline it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **JIT_OPTIONS)(function)
