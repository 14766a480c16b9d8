"""A structured message is rendered with options on the command line, and with parameters in Python."""

import pickle

import pytest

from knn_cli import KNNClassifier
from knn_cli.errors import RowError
from knn_cli.estimators.messages import PythonRenderer
from knn_cli.messages import Column, Command, Hint, Lines, Option, render

SKIP_HINT = Hint(t", or use {Option('skip-bad-rows')}")


@pytest.mark.parametrize(
    ("message", "command_text", "python_text"),
    [
        (t"{Column('--use')}: {Option('use')}", "'--use': --use", "'--use': use="),
        (Option("spellings", "merge"), "--spellings merge", "spellings='merge'"),
        (Option("not-missing", "NA"), "--not-missing NA", "not_missing=['NA']"),
        (Option("missing", "-9"), "--missing=-9", "missing=['-9']"),
        (Option("missing", "0", [Column("a b")]), "--missing 'a b=0'", "missing={'a b': ['0']}"),
        (Option("ignore", columns=[Column("1"), Column("3")]), "--ignore 1,3", "ignore=[0, 2]"),
        (t"Correct it{SKIP_HINT}.", "Correct it, or use --skip-bad-rows.", "Correct it."),
        (Command("train"), "knn train", "fit and save"),
        (Lines([1, 2, 9], 2), "lines 1, 2 and 1 more", "rows 0, 1 and 1 more"),
    ],
)
def test_each_front_end_renders_its_own_terms(message, command_text, python_text):
    assert render(message) == command_text
    assert PythonRenderer(KNNClassifier().get_params(), has_column_names=False).render(message) == python_text


def test_error_survives_pickling():
    error = RowError("data.csv", 3, t"use {Option('header')}.")
    assert str(pickle.loads(pickle.dumps(error))) == "data.csv, line 3: use --header."
