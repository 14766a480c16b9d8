"""An on-disk cache of compiled kernels. A file that fails its checksum is ignored."""

import pickle
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps

from knn_cli.utils.atomic import write_atomically

# A kernel contains the code of the functions that it calls, which may be in any module of this package.
SOURCE_HASH = sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()
CHECKSUM_BYTES = sha256().digest_size


class KernelCache(NullCache):
    """Store each kernel in one file, with a checksum of its machine code and its cache key.

    Numba's own cache has an index, which after a failed write or a race can refer to another kernel's code.
    """

    def __init__(self, function: Any) -> None:
        self._function_name = function.__name__
        self._qualified_name = f"{function.__module__}.{function.__name__}"
        self._backend = CompileResultCacheImpl(function)  # raises RuntimeError if no cache directory is writable

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Refreshing the context is half of Numba's start-up time, and kernels call no Numba runtime function.
        with suppress(Exception):
            path, cache_key = self._locate_kernel(signature, context.codegen())
            content = path.read_bytes()
            checksum = content[:CHECKSUM_BYTES]
            code = content[CHECKSUM_BYTES:]
            if checksum == sha256(cache_key + code).digest():
                return self._backend.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(Exception):
            if self._backend.check_cachable(compile_result):
                path, cache_key = self._locate_kernel(compile_result.signature.args, compile_result.codegen)
                code = dumps(self._backend.reduce(compile_result))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.unlink(missing_ok=True)  # A new file must not inherit the mode of an unreadable one.
                with write_atomically(path) as file:
                    file.write(sha256(cache_key + code).digest() + code)

    def _locate_kernel(self, signature: Any, codegen: Any) -> tuple[Path, bytes]:
        """Return the kernel's path, and a cache key that covers everything its machine code depends on."""
        versions = (SOURCE_HASH, sys.version, numba.__version__, llvmlite.__version__)
        argument_types = [str(argument_type) for argument_type in signature]
        cache_key = repr((self._qualified_name, argument_types, codegen.magic_tuple(), versions)).encode()
        file_name = f"{self._function_name}-{sha256(cache_key).hexdigest()[:24]}.kernel"
        return Path(self._backend.locator.get_cache_path(), file_name), cache_key
