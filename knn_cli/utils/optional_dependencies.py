"""Check that an optional dependency is installed."""

import sys
from importlib.util import find_spec

from knn_cli.errors import KnnError
from knn_cli.messages import Message


def require_module(module: str, packages: str, needed_by: Message) -> None:
    """Raise KnnError with the command that installs `packages`, unless `module` is installed.

    The command names this interpreter, since `knn` is often installed in an environment that is not active.
    """
    if find_spec(module) is not None:
        return
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    install_command = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    raise KnnError(t"{needed_by} needs a package that is not installed. Run: {install_command} {packages}")
