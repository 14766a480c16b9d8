"""The entry point of `knn`. Only this module converts results and exceptions to exit statuses."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Annotated, NoReturn
lazy from importlib.metadata import version as get_package_version
lazy from pathlib import Path

lazy import typer

from knn_cli.cli.process import TerminationSignalHandler, prepare_streams
from knn_cli.cli.report.output import print_message
from knn_cli.errors import KnnError, UsageError
from knn_cli.messages import Command, Message, Option
lazy from knn_cli.cli.command import KnnCommand, KnnGroup
lazy from knn_cli.utils.sample_data import list_sample_files

# Each is a function in the module of the same name in `commands`.
COMMANDS = (
    "evaluate",
    "train",
    "predict",
    "interactive",
    "samples",
    "tune",
    "inspect",
    "plot",
    "neighbours",
    "outliers",
    "impute",
)
EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130


def main() -> NoReturn:
    # Our own threads use all the cores, so OpenBLAS's thread pool would only slow the start-up.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would reserve 1 GB of address space at once, which counts against `ulimit -v`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    prepare_streams()
    signal_handler = TerminationSignalHandler()
    try:
        exit_status = run(sys.argv[1:])
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        exit_status = _report_error(f"knn itself failed, with {error!r}. For the details, set PYTHONDEVMODE=1.")
    finally:
        signal_handler.reraise_signal()
    with suppress(OSError):
        sys.stderr.flush()
    # sys.exit would join a thread that is reading a pipe or searching, and finalize every module.
    os._exit(exit_status)


def run(arguments: list[str]) -> int:
    """Run a command line, without the program name, in this process. Return its exit status."""
    try:
        exit_status = _dispatch_command(arguments)
        sys.stdout.flush()
        return exit_status
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return 0
    except SystemExit as error:  # Typer and rich raise this on a closed pipe, and after shell completion.
        with suppress(OSError):
            sys.stdout.flush()
        return 0 if isinstance(error.__context__, BrokenPipeError) else int(error.code or 0)
    except KnnError as error:
        return _report_error(str(error), EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE)
    except FileNotFoundError as error:
        return _report_error(_describe_missing_file(str(error.filename)))
    except OSError as error:
        if error.filename:
            return _report_error(f"{error.filename}: {error.strerror}.")
        return _report_error(f"{error.strerror or error}.")
    except MemoryError:
        return _report_error(
            t"Out of memory. Use fewer rows or columns, or partition the table for {Option('cluster')}."
        )


def _dispatch_command(arguments: list[str]) -> int:
    if arguments[:1] == ["neighbors"]:
        arguments = ["neighbours", *arguments[1:]]
    elif arguments in ([], ["--help-all"]):
        arguments = ["--help"]
    is_known_command = arguments[0] in COMMANDS
    gc.disable()  # Imports create no garbage, and collecting during them takes a tenth of a small run.
    app = _build_app(arguments[:1] if is_known_command else COMMANDS)
    gc.freeze()
    gc.enable()
    try:
        return app(arguments, prog_name="knn", standalone_mode=False) or 0
    except typer.Abort:
        return EXIT_INTERRUPTED
    except typer.TyperException as error:
        command = f"knn {arguments[0]}" if is_known_command else "knn"
        message = f"{error.format_message().rstrip('.')}. See {command} --help."
        return _report_error(message.replace("?.", "?"), EXIT_USAGE)


def _build_app(command_names: Sequence[str]) -> typer.Typer:
    """Return an application with only these commands, so that the others are not imported."""

    def accept_program_options(
        version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
    ) -> None:
        pass

    app = typer.Typer(
        cls=KnnGroup, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(accept_program_options)
    for name in command_names:
        module = import_module(f"knn_cli.cli.commands.{name}")
        app.command(name, cls=KnnCommand)(getattr(module, name))
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"knn {get_package_version('knn-cli')}")
        raise typer.Exit


def _describe_missing_file(file_name: str) -> Message:
    sample_names = {part for path in list_sample_files() for part in path.parts}
    hint: Message = ""
    if Path(file_name).name in sample_names:
        hint = t" To get a sample of that name, run: {Command('samples')}"
    elif file_name.endswith(".npz"):
        hint = t" Make a model with {Command('train')} DATA, or give a data file instead."
    return t"{file_name}: no such file.{hint}"


def _report_error(message: Message, exit_status: int = EXIT_FAILURE) -> int:
    """Print `message` after any pending output, and return `exit_status`."""
    with suppress(OSError):
        sys.stdout.flush()
    print_message(t"Error: {message}")
    return exit_status
