"""The exceptions that a user can correct, and formatting functions for their messages."""

from collections.abc import Iterable

from knn_cli.messages import Location, Message, render, shorten


class KnnError(ValueError):
    """An error that the user can correct. Its message gives the location, the cause and the remedy."""

    def __init__(self, message: Message) -> None:
        super().__init__(message)
        self.message = message

    def __str__(self) -> str:
        return render(self.message)


class UsageError(KnnError):
    """Invalid options, regardless of the data. The exit status is 2."""


class DataError(KnnError):
    """An unusable file or value. The exit status is 1."""


class RowError(DataError):
    """An invalid row. The rows before it are valid."""

    def __init__(self, source: str, line_number: int, problem: Message) -> None:
        super().__init__(t"{Location(source, line_number)}: {problem}")
        self.source = source
        self.line_number = line_number
        self.problem = problem

    def __reduce__(self) -> tuple[object, ...]:
        return RowError, (self.source, self.line_number, self.problem), vars(self)


def format_list(items: Iterable[str], max_count: int = 12) -> str:
    texts = list(items)
    listed = ", ".join(map(shorten, texts[:max_count]))
    return listed if len(texts) <= max_count else f"{listed} and {len(texts) - max_count:,} more"


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1,000 rows" or "1 class"."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"
