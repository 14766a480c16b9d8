"""Convert the parsed options that say how data is read back to command-line tokens, for a suggested command."""

from collections.abc import Mapping, Sequence
from typing import Any

type ReadingArguments = Mapping[str, Sequence[str]]  # command-line tokens, by option name


def format_reading_arguments(values: Mapping[str, Any]) -> ReadingArguments:
    """Return the tokens of each option in `values` that is not None."""
    return {name: _format_option(name, value) for name, value in values.items() if value is not None}


def _format_option(name: str, value: Any) -> list[str]:
    flag_name = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag_name}" if value else f"--no-{flag_name}"]
    if name == "sep" and value == "\t":  # A terminal would show the character escaped.
        return ["--sep", "tab"]
    items = value if isinstance(value, list) else [value]
    return [token for item in items for token in (f"--{flag_name}", str(item))]
