"""Render messages for Python, where options are parameters, and rows and columns count from 0."""

from collections.abc import Collection
from dataclasses import dataclass

from knn_cli.messages import Column, Command, Option, Renderer, quote

OPTION_EQUIVALENTS = frozendict(regress="KNNRegressor", force="force=True", group="groups=")
COMMAND_EQUIVALENTS = frozendict(train="fit and save", tune="tune")
MARKER_PARAMETERS = ("missing", "not_missing")


@dataclass
class PythonRenderer(Renderer):
    parameter_names: Collection[str]
    has_column_names: bool

    line_noun = "row"
    line_offset = -1

    def supports(self, reference: Option | Command) -> bool:
        if isinstance(reference, Command):
            return reference.name in COMMAND_EQUIVALENTS
        return reference.name in OPTION_EQUIVALENTS or _get_parameter_name(reference) in self.parameter_names

    def render_column(self, column: Column) -> str:
        key = self._get_column_key(column)
        if isinstance(key, str):
            return quote(key)
        return f"column {key}" if column.needs_noun else str(key)

    def render_command(self, command: Command) -> str:
        return COMMAND_EQUIVALENTS.get(command.name) or super().render_command(command)

    def render_option(self, option: Option) -> str:
        """Return the option as a keyword argument that can be pasted into a call."""
        name = _get_parameter_name(option)
        if name not in self.parameter_names:
            return OPTION_EQUIVALENTS.get(option.name, name)
        keys = [self._get_column_key(column) for column in option.columns]
        if option.value is None:
            return f"{name}={keys!r}" if keys else f"{name}="
        value: str | list[str] = option.value
        if name in MARKER_PARAMETERS:
            value = [option.value if keys else option.value.removeprefix("*=")]
        return f"{name}={dict.fromkeys(keys, value)!r}" if keys else f"{name}={value!r}"

    def _get_column_key(self, column: Column) -> str | int:
        """Return the column's name, or its position in an X without names."""
        is_positional = not self.has_column_names and column.name.isdecimal()
        return int(column.name) - 1 if is_positional else column.name


def _get_parameter_name(option: Option) -> str:
    return option.name.replace("-", "_")
