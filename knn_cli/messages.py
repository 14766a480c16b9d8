"""Structured errors and warnings, which the command line and the Python API each render in their own terms.

A message is a string, or a template string whose values may be other messages and the parts defined here:

    hint = Hint(t" To exclude it, use {Option('ignore', columns=[column])}.")
    raise DataError(t"{Location(source, line)}: column {column} is empty.{hint}")
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from string.templatelib import Template, convert
lazy import shlex

type Message = str | Template | MessagePart

SHELL_SAFE_PATTERN = r"[-+=.,:/%_0-9A-Za-z]+"


def shorten(text: str, max_length: int = 60) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def quote(text: str) -> str:
    return f"'{shorten(text)}'"


class MessagePart(ABC):
    """A typed value in a message. Subclass it for a warning that other code must recognise."""

    @abstractmethod
    def render(self, renderer: Renderer) -> str: ...

    def __str__(self) -> str:
        return self.render(Renderer())


@dataclass(frozen=True)
class Column(MessagePart):
    """A column, rendered as its quoted name."""

    name: str  # a column without a header is named by its 1-based number
    selector: str | None = None  # how an option refers to it, such as "column:3", if `name` is ambiguous
    needs_noun: bool = False  # True if the sentence lacks the word "column", which a bare position needs

    def render(self, renderer: Renderer) -> str:
        return renderer.render_column(self)


@dataclass(frozen=True)
class Option(MessagePart):
    """An option: `--use`, `--dates dmy`, `--ignore age,town` or `--missing age=0`."""

    name: str  # without the leading dashes
    value: str | None = None
    columns: Sequence[Column] = ()

    def render(self, renderer: Renderer) -> str:
        return renderer.render_option(self)


@dataclass(frozen=True)
class Command(MessagePart):
    """A subcommand, such as `knn train`."""

    name: str

    def render(self, renderer: Renderer) -> str:
        return renderer.render_command(self)


@dataclass(frozen=True)
class Lines(MessagePart):
    """1-based line numbers: "line 3" or "lines 3, 4 and 7 more"."""

    numbers: Collection[int]
    max_count: int = 5

    def render(self, renderer: Renderer) -> str:
        noun = renderer.line_noun if len(self.numbers) == 1 else f"{renderer.line_noun}s"
        listed = ", ".join(str(number + renderer.line_offset) for number in islice(self.numbers, self.max_count))
        omitted_count = len(self.numbers) - self.max_count
        return f"{noun} {listed} and {omitted_count:,} more" if omitted_count > 0 else f"{noun} {listed}"


@dataclass(frozen=True)
class Location(MessagePart):
    """A row's source and 1-based line. Line 0 means the whole file, such as an image."""

    source: str
    line_number: int

    def render(self, renderer: Renderer) -> str:
        return f"{self.source}, {Lines([self.line_number]).render(renderer)}" if self.line_number else self.source


@dataclass(frozen=True)
class Joined(MessagePart):
    """Messages with a separator between them. Those beyond `max_count` are only counted."""

    items: Sequence[Message]
    max_count: int = 12
    separator: str = ", "

    def render(self, renderer: Renderer) -> str:
        listed = self.separator.join(map(renderer.render, self.items[: self.max_count]))
        omitted_count = len(self.items) - self.max_count
        return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


@dataclass(frozen=True)
class Hint(MessagePart):
    """A suggested remedy, with its leading space. A front end that lacks one of its options or commands omits it."""

    message: Message

    def render(self, renderer: Renderer) -> str:
        is_usable = all(map(renderer.supports, _iterate_references(self.message)))
        return renderer.render(self.message) if is_usable else ""


def _iterate_references(value: object) -> Iterator[Option | Command]:
    """Yield the options and commands in a message, except those in a nested `Hint`."""
    match value:
        case Option() | Command():
            yield value
        case Template(values=children) | Joined(items=children):
            for child in children:
                yield from _iterate_references(child)


class Renderer:
    """Render messages for the command line. The estimators subclass it."""

    line_noun = "line"
    line_offset = 0

    def render(self, message: Message) -> str:
        if isinstance(message, MessagePart):
            return message.render(self)
        if isinstance(message, str):
            return message
        texts = []
        for item in message:
            if isinstance(item, str):
                texts.append(item)
            elif isinstance(item.value, Template | MessagePart):
                texts.append(self.render(item.value))
            else:
                texts.append(format(convert(item.value, item.conversion), item.format_spec))
        return "".join(texts)

    def supports(self, reference: Option | Command) -> bool:
        return True

    def render_column(self, column: Column) -> str:
        return quote(column.name)

    def render_command(self, command: Command) -> str:
        return f"knn {command.name}"

    def render_option(self, option: Option) -> str:
        """Return the option in a form that can be pasted into a shell."""
        parts = []
        if option.columns:
            parts.append(",".join(column.selector or column.name for column in option.columns))
        if option.value is not None:
            parts.append(option.value)
        if not parts:
            return f"--{option.name}"
        argument = "=".join(parts)
        separator = "=" if argument.startswith("-") else " "
        quoted_argument = argument if re.fullmatch(SHELL_SAFE_PATTERN, argument) else shlex.quote(argument)
        return f"--{option.name}{separator}{quoted_argument}"


def render(message: Message) -> str:
    """Return a message's text for the command line."""
    return Renderer().render(message)
