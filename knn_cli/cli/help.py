"""Print help pages: the primary options, the names of the others, and examples that run on the samples."""

from collections.abc import Iterable, Mapping
from textwrap import wrap
from typing import Any

from knn_cli.cli.report.terminal import get_console, make_field_grid, make_text, print_heading, print_lines

COMMAND_GROUPS = frozendict(
    {
        "Predict a class or a number": ("evaluate", "train", "predict", "interactive", "tune"),
        "Look at the data": ("inspect", "plot"),
        "Work without a label": ("neighbours", "outliers", "impute"),
        "Get data to try": ("samples",),
    }
)
# The options that `--help` describes. It only lists the names of the others.
PRIMARY_OPTIONS = frozendict(
    {
        "evaluate": "--k --label --regress --ignore --test --folds --holdout --errors --output --json",
        "train": "--output --k --label --regress --ignore --id --append",
        "predict": "--model --row --explain --proba --interval --keep --output --json --k --label --regress",
        "interactive": "--k --label --regress",
        "tune": "--output --score --label --regress --ignore --quick --json",
        "inspect": "--label --regress --ignore --json",
        "plot": "--output --k --label --regress --ignore",
        "neighbours": "--of --row --k --pairs --within --show --ignore --text --output --json",
        "outliers": "--k --label --ignore --show --explain --output --json",
        "impute": "--output --label --ignore --missing --model --k",
        "samples": "",
    }
)
EXAMPLES = frozendict(
    {
        "evaluate": ("datingTestSet.txt --k 3", "houses.csv --label price --regress"),
        "train": ("datingTestSet.txt --k 3", "tickets.csv --id ticket --ignore opened -o tickets.npz"),
        "predict": (
            '-m datingTestSet.txt --row "10000,10,0.5"',
            '-m tickets.csv --row "message=I was charged twice" --explain',
        ),
        "interactive": ("datingTestSet.txt",),
        "tune": ("datingTestSet.txt -o model.npz", "tickets.csv --score f1"),
        "inspect": ("datingTestSet.txt",),
        "plot": ("datingTestSet.txt -o dating.png",),
        "neighbours": ("houses.csv --of H-110 --k 5", "tickets.csv --pairs"),
        "outliers": ("houses.csv",),
        "impute": ("houses.csv --label price -o filled.csv",),
        "samples": ("", "practice"),
    }
)


def print_program_help(commands: Mapping[str, Any]) -> None:
    print_lines("Usage: knn COMMAND [OPTIONS]", "", "Exact k-nearest-neighbours, for tables as they are.")
    name_width = max(map(len, commands))
    for title, names in COMMAND_GROUPS.items():
        summaries = [(name, commands[name].help.partition("\n")[0]) for name in names]
        _print_section(title, summaries, name_width)
    print_lines("")
    _print_paragraph("knn COMMAND --help shows a command's options. There are also --version and --install-completion.")
    _print_examples("To try it", ["samples", f"evaluate {EXAMPLES['evaluate'][0]}"])


def print_command_help(command: Any, with_all_options: bool) -> None:
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    other_options = {
        parameter.opts[0]: parameter
        for parameter in command.params
        if parameter not in arguments and not parameter.hidden
    }
    primary_options = [other_options.pop(flag) for flag in PRIMARY_OPTIONS[command.name].split()]

    usage = ["Usage: knn", command.name]
    usage += [argument.metavar if argument.required else f"[{argument.metavar}]" for argument in arguments]
    if primary_options:
        usage.append("[OPTIONS]")
    print_lines(" ".join(usage))
    for paragraph in command.help.split("\n\n"):
        print_lines("")
        _print_paragraph(paragraph)

    panels = {"Arguments": arguments, "Options": primary_options}
    if with_all_options:
        for option in other_options.values():
            panels.setdefault(option.rich_help_panel or "More options", []).append(option)
    _print_panels(panels)
    if other_options and not with_all_options:
        print_heading(f"More options, which knn {command.name} --help-all explains")
        _print_paragraph(" ".join(other_options), indent="  ")

    title = "Examples" if command.name == "samples" else "Examples, on the files that knn samples gives"
    _print_examples(title, [f"{command.name} {example}".strip() for example in EXAMPLES[command.name]])


def _print_panels(panels: Mapping[str, list[Any]]) -> None:
    """Print a section for each panel that has parameters, with one column width for all."""
    name_width = max(len(_format_parameter(parameter)) for panel in panels.values() for parameter in panel)
    for title, parameters in panels.items():
        if parameters:
            entries = [(_format_parameter(parameter), parameter.help) for parameter in parameters]
            _print_section(title, entries, name_width)


def _format_parameter(parameter: Any) -> str:
    """Return the parameter's syntax, such as `-o, --output FILE`."""
    if parameter.param_type_name == "argument":
        return parameter.metavar
    flags = sorted((flag for flag in parameter.opts if flag != "-k"), key=len)
    flag_text = ", ".join([*flags, *parameter.secondary_opts])
    return f"{flag_text} {parameter.metavar}" if parameter.metavar else flag_text


def _print_section(title: str, entries: Iterable[tuple[str, str]], name_width: int) -> None:
    print_heading(title)
    fields = [(make_text(f"  {name:{name_width}}", "cyan"), description) for name, description in entries]
    print_lines(make_field_grid(fields))


def _print_paragraph(text: str, indent: str = "") -> None:
    lines = wrap(text, get_console().width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
    print_lines(*lines)


def _print_examples(title: str, command_lines: Iterable[str]) -> None:
    print_heading(title)
    print_lines(*(f"  knn {command_line}" for command_line in command_lines))
