"""Warnings on missing labels and values. Each `describe_*` function returns one warning, or none if none applies."""

from collections import Counter
from dataclasses import dataclass, replace

from knn_cli.errors import format_count
from knn_cli.messages import Column, Joined, Lines, Message, MessagePart, Renderer
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext

MAX_WARNINGS_PER_CATEGORY = 5  # An image has hundreds of columns, which could each cause one.


@dataclass(frozen=True)
class MissingValuesWarning(MessagePart):
    """A warning that states the default treatment of missing values, which does not apply to imputation."""

    message: Message

    def render(self, renderer: Renderer) -> str:
        return renderer.render(self.message)


def describe_unlabelled_rows(source: str, line_numbers: Array) -> list[Message]:
    if not len(line_numbers):
        return []
    return [t"{source}: skipped {format_count(len(line_numbers), 'row')} with no label ({Lines(line_numbers)})."]


def describe_empty_queries(source: str, line_numbers: Array) -> list[Message]:
    if not len(line_numbers):
        return []
    return [MissingValuesWarning(t"{source}: a row with no values has an empty answer ({Lines(line_numbers)}).")]


def describe_missing_cells(source: str, counts_by_feature: Counter[str]) -> list[Message]:
    if not counts_by_feature.total():
        return []
    total = format_count(counts_by_feature.total(), "missing cell")
    counts = [t"{count:,} in {Column(name, needs_noun=True)}" for name, count in counts_by_feature.items() if count]
    rule = "A missing number is the training median; a missing category is a value of its own."
    return [MissingValuesWarning(t"{source}: {total} ({Joined(counts, 5)}). {rule}")]


def suppress_missing_value_warnings(context: ExecutionContext) -> ExecutionContext:
    """Return a copy of `context` that discards each `MissingValuesWarning`."""

    def emit_warning(warning: Message) -> None:
        if not isinstance(warning, MissingValuesWarning):
            context.warn(warning)

    return replace(context, warn=emit_warning)
