"""No option is silently ignored, and a column's title is accepted wherever its name is."""

import io

import pytest

TABLE = "x,size,colour,shop,label\n" + "".join(
    f"{index / 20},{index % 3},{('red', 'blue')[index % 2]},s{index % 4},{'AB'[index // 10]}\n" for index in range(20)
)
DESCRIPTION = '[columns.x]\ntitle = "net weight"\n[columns.size]\ntitle = "grade"\n[columns.label]\ntitle = "verdict"\n'


@pytest.fixture(autouse=True)
def train_model(knn, write):
    write("data.csv", TABLE)
    write("data.toml", DESCRIPTION)
    assert knn("train data.csv --order size=0,1,2").status == 0


@pytest.mark.parametrize(
    ("options", "expected_phrases"),
    [
        ("--text colour --id colour", ["--text", "--id", "'colour'"]),
        ("--categorical size --ignore size", ["--categorical", "--ignore"]),
        ("--text shop --group shop", ["--text", "--group"]),
        ("--label colour --text colour", ["--label", "--text"]),
        ("--label size --categorical size --regress", ["--label", "--categorical"]),
        ("--order size=0,1,2 --order size=2,1,0", ["two different orders"]),
        ("--label size --label colour", ["--label", "'size'", "'colour'"]),
        ("--missing 0 --not-missing 0", ["--missing", "--not-missing"]),
        ("--header --no-header", ["--header", "--no-header"]),
    ],
)
def test_conflicting_options_are_an_error(knn, options, expected_phrases):
    result = knn(f"evaluate data.csv {options}")
    assert result.status != 0
    assert all(phrase in result.err.splitlines()[-1] for phrase in expected_phrases)


def test_saved_model_rejects_different_order(knn):
    assert knn("evaluate model.npz --order size=2,1,0").has_error("--order", status=2)


@pytest.mark.parametrize(
    ("command", "redundant_options"),
    [
        ("evaluate data.csv --group shop", "--ignore shop"),
        ("evaluate data.csv --group shop", "--categorical shop"),
        ("evaluate data.csv --label label", "--label label --use label --categorical label"),
        ("evaluate model.npz", "--order size=0,1,2 --label label --categorical label"),
    ],
)
def test_redundant_options_change_nothing(knn, command, redundant_options):
    assert knn(f"{command} {redundant_options} --json").json == knn(f"{command} --json").json


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("evaluate model.npz", "--sep ;"),
        ("inspect model.npz", "--skip-bad-rows"),
        ("evaluate data.csv", "--sheet prices"),
        ("evaluate data.csv", "--dates dmy"),
        ("evaluate data.csv", "--order label=A,B"),
        ("evaluate data.csv --k 1", "--k 3"),
        ("predict --row x=0.5", "--seed 1"),
        ("predict --row x=0.5 --metric learned", "--scale zscore"),
    ],
)
def test_option_without_effect_is_warned_about(knn, command, option):
    result = knn(f"{command} {option}")
    assert result.status == 0
    assert option.split()[0] in result.err


def test_file_option_for_queries_has_no_warning(knn):
    result = knn("predict data.csv --sep , --header --encoding cp1252 --skip-bad-rows")
    assert len(result.lines) == 20
    assert "no effect" not in result.err


@pytest.mark.parametrize(
    "command",
    [
        "evaluate data.csv --json --ignore {size} --label {label}",
        "evaluate data.csv --json --order {size}=2,0,1 --missing {size}=?",
        "evaluate model.npz --json --missing {size}=0 --label {label}",
        "predict --row {size}=1,colour=red --proba",
        "predict data.csv --keep {size},{label}",
        "neighbours data.csv --show {size}",
        "neighbours model.npz --show {size}",
        "impute data.csv --ignore {size}",
    ],
)
def test_title_is_accepted_in_options(knn, command):
    expected = knn(command.format(size="size", label="label")).lines
    assert knn(command.format(size="grade", label="verdict")).lines == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("queries.csv", "ice cream,games,miles\n0.5,10,10000\n"),
        ("queries.jsonl", '{"games": 10, "ice cream": 0.5, "miles": 10000}\n'),
    ],
)
def test_title_is_accepted_in_query_file(knn, write, dating, name, content):
    expected = knn("predict --json --explain --row 10000,10,0.5 -m", dating).json
    assert knn("predict --json --explain", write(name, content), "-m", dating).json == expected


def test_keep_aligns_rows_that_name_different_columns(knn):
    lines = knn("predict --keep all --row size=1 --row shop=s1,x=0.3,label=A --row 0.1,2,red,s0").lines
    assert [line.split("\t")[:-1] for line in lines] == [
        ["size", "x", "colour", "shop", "label"],
        ["1", "", "", "", ""],
        ["", "0.3", "", "s1", "A"],
        ["2", "0.1", "red", "s0", ""],
    ]


def test_name_takes_precedence_over_title(knn, write):
    write("data.toml", '[columns.x]\ntitle = "size"\n')
    assert knn("evaluate data.csv --ignore size --json").json["features"] == ["x", "colour", "shop"]


@pytest.mark.parametrize(("low", "high", "expected"), [(0.1, 0.9, "low"), (1, 12, "high")])
def test_interactive_converts_percentage_to_training_unit(knn, write, monkeypatch, low, high, expected):
    write("rates.csv", f"rate,label\n{low},low\n{high},high\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("10%\n"))
    assert f"The answer is: {expected}" in knn("interactive rates.csv --k 1").lines


def test_interactive_predicts_nothing_without_a_known_value(knn, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("?\n" * 4 + "y\n0.1\n" + "?\n" * 3))
    result = knn("interactive")
    assert "every value is unknown" in result.err
    assert result.out.count("The answer is") == 1
