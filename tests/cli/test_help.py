"""Help pages, and errors for options that a command does not accept."""

import io
import re
import shlex

import pytest

from knn_cli.cli.main import COMMANDS

COMMANDS_WITH_OPTIONS = [name for name in COMMANDS if name != "samples"]


def find_flags(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def count_described_options(result):
    return sum(1 for line in result.lines if re.match(r"  -.*\S  +\S", line))


@pytest.fixture(autouse=True)
def use_narrow_terminal(use_empty_directory, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_program_help_lists_every_command(knn):
    assert set(re.findall(r"^  (\w+)  ", knn("--help").out, re.MULTILINE)) == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS_WITH_OPTIONS)
def test_short_help_describes_primary_options_and_lists_the_rest(knn, command):
    short_help = knn(f"{command} --help")
    full_help = knn(f"{command} --help-all")
    assert count_described_options(short_help) <= 11
    assert count_described_options(full_help) > 20
    assert len(short_help.lines) <= 45
    assert {
        flag for flag in find_flags(full_help.out) - find_flags(short_help.out) if not flag.startswith("--no-")
    } == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_examples_run(knn, command, monkeypatch):
    if command == "plot":
        pytest.importorskip("matplotlib")
    monkeypatch.setattr("sys.stdin", io.StringIO())
    knn("samples")
    examples = knn(f"{command} --help").out.rpartition("Examples")[2].splitlines()[1:]
    assert examples
    for example in examples:
        assert knn("", *shlex.split(example)[1:]).status == 0, example


@pytest.mark.parametrize(
    "command_line",
    ["neighbours --weights distance", "outliers --weights distance", "impute --seed 1", "train --cluster local"],
)
def test_inapplicable_option_is_rejected_and_hidden(knn, dating, command_line):
    command, option, _ = command_line.split()
    assert knn(command_line, dating).has_error(option, status=2)
    assert option not in find_flags(knn(f"{command} --help-all").out)


def test_options_without_effect_are_reported(knn, dating, write):
    assert "--force has no effect" in knn("tune --force --quick --k 3 --no-feature-weights", dating).err
    assert "--seed has no effect" in knn("evaluate --seed 1", dating).err
    assert "--seed" not in knn("evaluate --seed 1 --folds 2", dating).err
    knn("samples")
    knn("train films.txt")
    write("more.txt", "kisses\tfights\tgenre\n1\t2\taction\n")
    assert knn("train more.txt --append --no-label").has_error("--no-label", status=2)


@pytest.mark.parametrize("command_line", ["inspect --json", "neighbours --of 3", "outliers --of 3"])
def test_model_option_replaces_model_argument(knn, dating, command_line):
    assert knn(command_line, "-m", dating).lines == knn(command_line, dating).lines


def test_predict_suggests_model_option(knn, dating):
    assert knn("predict --row 1,2,3", dating).has_error(f"-m {dating}", status=2)


def test_show_and_keep_errors_name_the_supported_option(knn, dating):
    assert knn("predict --row 1,2,3 --show all -m", dating).has_error("give --keep", status=2)
    assert knn("outliers --keep all", dating).has_error("give --show", status=2)
