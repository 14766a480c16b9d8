"""Keep a command's exit status at 0 once it has saved its model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from knn_cli.cli.report.output import print_message


@contextmanager
def suppress_report_errors(saved_message: str) -> Iterator[None]:
    """Turn a failure to print the report into a warning. A caller that saw an error might append the rows again."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # The reader has stopped on purpose, and `main` exits with status 0.
    except Exception as error:
        print_message(f"{saved_message} The report could not be printed: {error}")
