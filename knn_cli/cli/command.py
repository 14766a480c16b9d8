"""Typer command classes that add argument checks and replace the help format."""

from itertools import takewhile
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

from knn_cli.cli.report.output import print_message
from knn_cli.errors import UsageError
from knn_cli.messages import Command, quote
lazy from knn_cli.cli.help import print_command_help, print_program_help

SINGLE_COLUMN_OPTIONS = ("--label", "--id", "--group", "--time")
MODEL_FLAGS = ("-m", "--model")
# Both add columns to the output, and each command has at most one of them.
EQUIVALENT_FLAGS = frozendict({"--show": "--keep", "--keep": "--show"})


class KnnCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = self._move_model_option(args)
        self._check_column_flags(args)
        self._check_repeated_options(args)
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_command_help(self, with_all_options=False)

    def _move_model_option(self, args: list[str]) -> list[str]:
        """Return `args` with `-m MODEL` as the first argument, if the command takes MODEL by position."""
        flag_index = next((index for index, argument in enumerate(args[:-1]) if argument in MODEL_FLAGS), None)
        if flag_index is None or self.params[0].metavar != "MODEL":
            return args
        return [args[flag_index + 1], *args[:flag_index], *args[flag_index + 2 :]]

    def _check_column_flags(self, args: list[str]) -> None:
        supported_flags = {flag for parameter in self.params for flag in parameter.opts}
        for flag, expected_flag in EQUIVALENT_FLAGS.items():
            if flag in args and expected_flag in supported_flags:
                command = Command(str(self.name))
                raise UsageError(t"To add columns to the output of {command}, give {expected_flag}, not {flag}.")

    def _check_repeated_options(self, args: list[str]) -> None:
        """Warn or raise if a single-valued option has two values. The parser would silently keep the last."""
        options = [parameter for parameter in self.params if isinstance(parameter, TyperOption)]
        options_by_flag = {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}
        previous_values: dict[str, str] = {}
        tokens = takewhile(lambda token: token != "--", args)
        for token in tokens:
            flag, equals_sign, value = token.partition("=")
            option = options_by_flag.get(flag)
            if option is None:
                continue
            if not equals_sign:
                value = flag if option.is_flag else next(tokens, "")
            name = option.opts[0]
            previous_value = previous_values.get(name, value)
            previous_values[name] = value
            if option.multiple or previous_value == value:
                continue
            if option.is_flag:
                raise UsageError(f"{previous_value} and {value} conflict. Give only one of them.")
            repetition = f"{name} is given as both {quote(previous_value)} and {quote(value)}"
            if name in SINGLE_COLUMN_OPTIONS:
                raise UsageError(f"{repetition}. Give only one of them.")
            print_message(f"{repetition}. The last value applies.")


class KnnGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        print_program_help(self.commands)
