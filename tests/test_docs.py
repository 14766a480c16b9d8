"""The manual's examples run, and print the documented output."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(console|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_example(command, documented_output):
    """Return the lines that a console example prints, on both streams."""
    echo_command, _, knn_command = command.rpartition(" | ")
    if echo_command:
        stdin = shlex.split(echo_command)[1]
    else:
        stdin = "\n".join(re.findall(r"\? (\S+)$", documented_output, re.MULTILINE))
    arguments = [sys.executable, "-m", "knn_cli", *shlex.split(knn_command)[1:]]
    environment = os.environ | {"COLUMNS": "80", "PYTHONIOENCODING": "utf-8"}
    result = subprocess.run(arguments, input=stdin + "\n", capture_output=True, encoding="utf-8", env=environment)
    assert result.returncode == 0, result.stderr
    return [line.rstrip() for line in (result.stderr + result.stdout).splitlines()]


def is_nearly_equal(expected_line, actual_line):
    """Compare numbers within 10%, because a learned metric differs slightly between CPUs."""
    expected_parts = re.split(r"(\d[\d.]*)", expected_line)
    actual_parts = re.split(r"(\d[\d.]*)", actual_line)
    if expected_parts[::2] != actual_parts[::2]:
        return False
    return [*map(float, expected_parts[1::2])] == pytest.approx([*map(float, actual_parts[1::2])], 0.1)


def check_console_example(example):
    """Check that the documented lines appear in the output, in order."""
    command, _, documented_output = example.partition("\n")
    actual_lines = iter(run_example(command, documented_output))
    is_match = is_nearly_equal if "tune" in command else str.__eq__
    absent_lines = [
        line for line in documented_output.splitlines() if not any(is_match(line, actual) for actual in actual_lines)
    ]
    assert absent_lines == [], command


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples(page, knn, write, request):
    if page.name == "book.md":
        book = request.getfixturevalue("public_data") / "book"
        shutil.copy(book / "datingTestSet.txt", ".")
        zipfile.ZipFile(book / "digits.zip").extractall()
    knn("samples")
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(block, {})
        elif language == "toml":
            assert "kisses seen" in knn("train films.txt -o described.npz --describe", write("words.toml", block)).out
        else:
            for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                check_console_example(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
