"""Write to standard output and error without rich, whose import would delay piped output."""

import json
import re
import sys
from contextlib import suppress
from typing import Any

from knn_cli.messages import Message, render

# Control characters, line and paragraph separators, bidirectional controls, and the surrogates of undecodable bytes.
UNSAFE_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_text(text: str) -> str:
    """Return `text` with backslash escapes for the characters that a terminal would interpret."""
    return UNSAFE_CHARACTER_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_message(message: Message) -> None:
    """Print a warning or error to standard error. A failed write is ignored, so that the command continues."""
    with suppress(OSError):
        print(escape_text(render(message)), file=sys.stderr, flush=True)


def write_stdout(data: bytes) -> None:
    """Write `data` unchanged to a pipe or file. For a terminal, escape unsafe characters except tabs and newlines."""
    if sys.stdout.isatty():
        lines = data.decode().split("\n")
        escaped_lines = ("\t".join(map(escape_text, line.split("\t"))) for line in lines)
        sys.stdout.write("\n".join(escaped_lines))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    sys.stdout.flush()


def to_json(value: Any) -> str:
    """Return one line of JSON, in which unsafe characters are escaped and other non-ASCII characters are not."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return UNSAFE_CHARACTER_PATTERN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def write_json(value: Any) -> None:
    write_stdout(f"{to_json(value)}\n".encode())
