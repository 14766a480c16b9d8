"""Declarations of the arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from knn_cli.cli.option_parsing import build_run_options, parse_combinations, parse_k_values
from knn_cli.cli.reading_arguments import format_reading_arguments
from knn_cli.cli.unused_options import warn_unused_file_options
from knn_cli.errors import UsageError
from knn_cli.io.stream import STANDARD_INPUT
from knn_cli.messages import Command, Option
from knn_cli.schema.features import FEATURE_TYPES
from knn_cli.settings import METRICS, SCALES, VOTE_WEIGHTS
lazy from knn_cli.cli.help import print_command_help

type CommandFunction = Callable[..., None]

DEFAULT_MODEL = Path("model.npz")
MODEL_HELP = f"A saved model, or a data file. Default: {DEFAULT_MODEL}."
SETTINGS_PANEL = "Settings (saved in a model)"
COLUMNS_PANEL = "Columns of the training data"
FILES_PANEL = "Files"
EXECUTION_PANEL = "Running"
# Parameters of a command that are not command-line options.
PARSED_PARAMETERS = ("options", "k_values", "combinations", "reading_arguments")


def _print_full_help(typer_context: typer.Context, is_requested: bool) -> None:
    if is_requested:
        print_command_help(typer_context.command, with_all_options=True)
        raise typer.Exit


def _format_choices(names: Sequence[str]) -> str:
    return f"{names[0]} (the default), {', '.join(names[1:-1])} or {names[-1]}"


DataArgument = Annotated[Path, typer.Argument(metavar="DATA", help="A table, a directory, or - for standard input.")]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of the report.")]
JsonLinesOption = Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")]
RowOption = Annotated[
    list[str] | None,
    typer.Option(metavar="VALUES", help="A new row, as 1,2,3 or as name=value,name=value. Repeatable."),
]
TableOutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the table as .csv, .tsv or .parquet.")
]
IntervalOption = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="With --regress: add intervals that cover this fraction of the true values, such as 0.9.",
    ),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Replace even a model that is protected or has appended rows.")
]
HelpAllOption = Annotated[bool, typer.Option("--help-all", callback=_print_full_help, is_eager=True, hidden=True)]


class SharedOption(NamedTuple):
    value_type: Any
    panel: str  # its section in `--help-all`
    metavar: str | None  # None for a boolean flag
    help: str
    flags: tuple[str, ...] = ()  # By default, the flag is derived from the option's name.


SHARED_OPTIONS: Mapping[str, SharedOption] = frozendict(
    {
        "k": SharedOption(str, SETTINGS_PANEL, "N", "How many neighbours vote. Default: 3.", ("--k", "-k")),
        "metric": SharedOption(str, SETTINGS_PANEL, "NAME", f"The distance metric: {_format_choices(METRICS)}."),
        "p": SharedOption(float, SETTINGS_PANEL, "P", "Use the minkowski metric, of this order: 1 or more."),
        "scale": SharedOption(
            str,
            SETTINGS_PANEL,
            "NAME",
            f"{_format_choices(SCALES)}. For cosine, pearson or a lone location the default is none.",
        ),
        "weights": SharedOption(
            str, SETTINGS_PANEL, "NAME", f"How votes are weighted: {_format_choices(VOTE_WEIGHTS)}."
        ),
        "balance": SharedOption(
            bool, SETTINGS_PANEL, None, "Give the rows of rare classes more weight.", ("--balance/--no-balance",)
        ),
        "threshold": SharedOption(
            str,
            SETTINGS_PANEL,
            "LABEL=SHARE",
            "Predict this class from this probability upwards, as in yes=0.3. To undo it, give none.",
        ),
        "regress": SharedOption(
            bool, SETTINGS_PANEL, None, "Predict a number, not a class.", ("--regress", " /--no-regress")
        ),
        "feature_weights": SharedOption(
            list[str], SETTINGS_PANEL, "NAME=W", "Multiply these features' differences, as in age=2,town=0.5."
        ),
        "seed": SharedOption(int, SETTINGS_PANEL, "N", "The random seed of shuffles and learned metrics. Default: 0."),
        "label": SharedOption(
            str,
            COLUMNS_PANEL,
            "COLUMN",
            "The column to predict, by name or number. Default: one called label, class or target, or else the last.",
        ),
        "labels": SharedOption(Path, COLUMNS_PANEL, "FILE", "A separate file of labels, one per row."),
        "ignore": SharedOption(list[str], COLUMNS_PANEL, "COLUMNS", "Exclude these columns, as in age,town or 3-7."),
        "features": SharedOption(list[str], COLUMNS_PANEL, "COLUMNS", "Measure only these columns."),
        "use": SharedOption(
            list[str], COLUMNS_PANEL, "COLUMNS", "Keep these columns, which would be excluded as names or ids."
        ),
        **{
            option.name: SharedOption(list[str], COLUMNS_PANEL, option.metavar, option.help)
            for option in (feature_type.option for feature_type in FEATURE_TYPES)
            if option
        },
        "id": SharedOption(str, COLUMNS_PANEL, "COLUMN", "Identify the rows by this column, and do not measure it."),
        "spellings": SharedOption(str, COLUMNS_PANEL, "HOW", "merge or keep: whether a and A are one value."),
        "group": SharedOption(
            str, COLUMNS_PANEL, "COLUMN", "Keep rows that share this value on one side of every split."
        ),
        "time": SharedOption(
            str, COLUMNS_PANEL, "COLUMN", "Order the rows by this date or number, and test later rows on earlier ones."
        ),
        "describe": SharedOption(
            Path, COLUMNS_PANEL, "FILE", "A TOML file of display text for the columns and classes."
        ),
        "header": SharedOption(
            bool, FILES_PANEL, None, "Whether the first row names the columns.", ("--header/--no-header",)
        ),
        "sep": SharedOption(str, FILES_PANEL, "SIGN", "The delimiter: a character, tab or space."),
        "decimal": SharedOption(str, FILES_PANEL, "SIGN", "The decimal mark: . or ,"),
        "encoding": SharedOption(
            str, FILES_PANEL, "NAME", "The text encoding, such as cp1252 or gb18030. Default: UTF-8."
        ),
        "sheet": SharedOption(str, FILES_PANEL, "NAME", "Read this sheet of a workbook, not the first."),
        "missing": SharedOption(
            list[str], FILES_PANEL, "TEXT", "Read this, such as -999, as missing. For one column, give COLUMN=TEXT."
        ),
        "not_missing": SharedOption(
            list[str], FILES_PANEL, "TEXT", "Read this, such as NA, as a value. For one column, give COLUMN=TEXT."
        ),
        "skip_bad_rows": SharedOption(bool, FILES_PANEL, None, "Skip the rows that cannot be read."),
        "threads": SharedOption(int, EXECUTION_PANEL, "N", "The number of threads. Default: one per core."),
        "cluster": SharedOption(
            str, EXECUTION_PANEL, "ADDRESS", "Run on the workers of this Dask scheduler; or give local."
        ),
    }
)
READING_OPTION_NAMES = (
    *(name for name, option in SHARED_OPTIONS.items() if option.panel in (COLUMNS_PANEL, FILES_PANEL)),
    "regress",
)
# Help overrides for the commands that predict nothing. The hidden options are rejected, or rarely useful.
UNLABELLED_HELP = frozendict(
    k="How many neighbours. Default: 10.",
    label="Do not measure this column. Default: one called label, class or target, if any.",
    balance="",
    threshold="",
    regress="",
)


def with_shared_options(
    *,
    accepts_group: bool = False,
    accepts_cluster: bool = False,
    accepts_k_list: bool = False,
    rejected: Collection[str] = (),
    help_overrides: Mapping[str, str] = frozendict(),
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds SHARED_OPTIONS to a command, which receives them as `options: RunOptions`.

    `accepts_group` adds `--group` and `--time`, which constrain the splits.
    With `accepts_k_list`, the command receives `--k` as `k_values` instead, and a saved model keeps its own k.
    `combinations` then has the setting overrides for each combination of listed values; `options` has the first.
    Options in `rejected` are hidden, and are a usage error. An empty text in `help_overrides` only hides its option.
    """
    rejected_names = set(rejected) if accepts_cluster else {*rejected, "cluster"}
    help_texts = {**help_overrides, **dict.fromkeys(rejected_names, "")}
    option_names = [name for name in SHARED_OPTIONS if name not in ("group", "time") or accepts_group]

    def decorate_command(command: CommandFunction) -> CommandFunction:
        def run_command(**arguments: Any) -> None:
            shared_values = {name: arguments.pop(name, None) for name in SHARED_OPTIONS}
            del arguments["help_all"]
            _check_rejected_options(command.__name__, shared_values, rejected_names)
            k_values = parse_k_values(shared_values["k"], accepts_k_list)
            k = None
            if accepts_k_list:
                arguments["k_values"] = k_values
            elif k_values:
                k = k_values[0]
            combinations = parse_combinations(shared_values, k, accepts_k_list)
            if "combinations" in inspect.signature(command).parameters:
                arguments["combinations"] = combinations
            options = build_run_options(shared_values, combinations[0])
            if "reading_arguments" in inspect.signature(command).parameters:
                reading_values = {name: shared_values[name] for name in READING_OPTION_NAMES}
                arguments["reading_arguments"] = format_reading_arguments(reading_values)
            command(**arguments, options=options)
            has_inline_rows = bool(arguments.get("row")) or command.__name__ == "interactive"
            input_paths = _get_input_paths(command.__name__, arguments | {"labels": options.labels_path})
            warn_unused_file_options(input_paths, has_inline_rows, options)

        # Typer builds the command line from the signature and annotations.
        command_parameters = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in command_parameters if parameter.name not in PARSED_PARAMETERS]
        parameters += [_build_parameter(name, help_texts) for name in option_names]
        parameters.append(
            inspect.Parameter("help_all", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=HelpAllOption)
        )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run_command.__doc__ = command.__doc__
        return run_command

    return decorate_command


def _check_rejected_options(command_name: str, values: Mapping[str, Any], rejected_names: Collection[str]) -> None:
    for name, value in values.items():
        if name in rejected_names and value is not None:
            hint = " It works with evaluate, predict and neighbours." if name == "cluster" else ""
            option = Option(name.replace("_", "-"))
            raise UsageError(t"{option} does nothing in {Command(command_name)}, so leave it out.{hint}")


def _get_input_paths(command_name: str, arguments: Mapping[str, Any]) -> list[Path]:
    """Return the models and data files that a command reads, with STANDARD_INPUT for one that it chooses itself."""
    paths = [value for name, value in arguments.items() if isinstance(value, Path) and name not in ("output", "plot")]
    reads_default_queries = command_name == "predict" and not (arguments["source"] or arguments["row"])
    return [*paths, STANDARD_INPUT] if reads_default_queries or not paths else paths


def _build_parameter(name: str, help_overrides: Mapping[str, str]) -> inspect.Parameter:
    declaration = SHARED_OPTIONS[name]
    flags = declaration.flags or (f"--{name.replace('_', '-')}",)
    help_text = help_overrides.get(name, declaration.help)
    option = typer.Option(
        *flags,
        metavar=declaration.metavar,
        help=help_text,
        rich_help_panel=declaration.panel,
        show_default=False,
        hidden=not help_text,
    )
    value_type = declaration.value_type | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type, option]
    )
