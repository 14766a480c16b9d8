"""The terminal reports of evaluate, train and inspect, and their agreement with the plots."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from knn_cli.analysis import plot_data
from knn_cli.cli.report.class_plot import draw_model_figure
from knn_cli.model.factory import RunOptions, open_model
from knn_cli.model.metrics import ClassificationScores
from knn_cli.utils.parallel import ExecutionContext


def get_tune_arguments(result):
    """Return the arguments of the command on the report's last line, without the program name."""
    program, *arguments = shlex.split(result.lines[-1].partition("run: ")[2])
    assert (program, arguments[0]) == ("knn", "tune")
    return arguments


def write_sales(write, name="d.csv"):
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + np.arange(100) // 2
    rows = [f"{index + rng.random():.1f},{day},{rng.random():.3f},{index % 3}\n" for index, day in enumerate(days)]
    return write(name, "net sales,day,size,noise\n" + "".join(rows))


def write_rare_class(write, row_count, rare_count):
    rng = np.random.default_rng(0)
    is_rare = np.arange(row_count) < rare_count
    rows = [f"{rng.normal(2 * rare):.4f},{rng.normal():.4f},{'fraud' if rare else 'ok'}\n" for rare in is_rare]
    return write("d.csv", "x,y,label\n" + "".join(rows))


def draw_figure(path):
    return draw_model_figure(plot_data.build_plot_data(open_model(path, RunOptions()), ExecutionContext()), "title")


@pytest.mark.parametrize("command", ["train", "evaluate --k 1,3 --errors", "evaluate --scale none,minmax"])
def test_tune_command_reads_data_as_the_run_did(knn, write, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    path = write_sales(write, "my data's.csv")
    options = ["--label", "net sales", "--ignore", "noise", "--time", "day", "--missing", "-9", "--header", "--regress"]
    arguments = get_tune_arguments(knn(command, path, *options))
    assert sorted(arguments) == sorted(["tune", str(path), *options])
    tuning = knn(*arguments, "--quick", "--json").json
    assert (tuning["features"], tuning["settings"]["regress"]) == (["day", "size"], True)


def test_tune_command_for_model_omits_test_file_options(knn, write, dating):
    knn("train", dating)
    write("test.txt", dating.read_text().replace("\t", ";"))
    assert get_tune_arguments(knn("evaluate test.txt -m model.npz --sep ;")) == ["tune", "model.npz"]


def test_tune_command_after_append_names_the_model(knn, write, dating):
    knn("train", dating)
    write("more.txt", "1\t2\t0.5\tdidntLike\n2\t3\t0.7\tdidntLike\n")
    assert get_tune_arguments(knn("train more.txt --append")) == ["tune", "model.npz"]


def test_tune_command_is_absent_for_tuned_condensed_and_unlabelled_models(knn, write):
    write_rare_class(write, 80, 40)
    knn("tune d.csv --quick -o tuned.npz")
    knn("train d.csv --condense -o condensed.npz")
    for command in ("evaluate tuned.npz --k 1,3", "train tuned.npz", "evaluate condensed.npz"):
        assert not any("knn tune" in line for line in knn(command).lines)
    assert knn("train d.csv --no-label -o unlabelled.npz").lines[-1].startswith("Saved")


def test_tune_command_scores_rare_class_by_f1(knn, write, dating):
    write_rare_class(write, 1000, 40)
    assert get_tune_arguments(knn("evaluate d.csv")) == ["tune", "d.csv", "--score", "f1"]
    assert get_tune_arguments(knn("evaluate", dating)) == ["tune", str(dating)]


def test_beats_baseline_uses_auc_or_balanced_accuracy():
    y_true = np.repeat([0, 1], [900, 100])
    y_pred = np.zeros(1000, int)
    assert ClassificationScores(("a", "b"), y_true, y_pred, 0.4 * y_true).beats_baseline
    assert not ClassificationScores(("a", "b"), y_true, y_pred, np.full(1000, 0.1)).beats_baseline

    y_true = np.repeat([0, 1, 2], [900, 50, 50])
    assert not ClassificationScores(("a", "b", "c"), y_true, y_pred).beats_baseline
    y_pred = np.repeat([1, 0, 1, 2], [150, 750, 50, 50])
    assert ClassificationScores(("a", "b", "c"), y_true, y_pred).beats_baseline


def test_default_report_fits_one_screen(knn, dating, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = knn("evaluate --k 3", dating).lines
    assert len(lines) <= 20
    assert max(map(len, lines)) <= 80


def test_kappa_and_brier_score_are_only_in_json(knn, write):
    write_rare_class(write, 80, 40)
    assert not re.search("kappa|brier", knn("evaluate d.csv").out, re.IGNORECASE)
    assert {"kappa", "brier"} <= knn("evaluate d.csv --json").json.keys()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "on the latest 20 rows by day"),
        ("--k 1,3", "on the latest 20 rows by day"),
        ("--time day", "the latest 20 rows by day, against the earlier rows"),
        ("--time day --folds 3", "by day, in 3 windows, each against the earlier rows"),
        ("--holdout 0.1 --no-shuffle", "the first 10 rows"),
        ("--folds 4 --no-shuffle", "in file order, from the first rows"),
    ],
)
def test_report_names_tested_rows(knn, write, options, expected):
    write_sales(write)
    assert expected in knn(f"evaluate d.csv --label 1 --regress {options}").out


def test_report_omits_facts_of_warnings(knn, write):
    write("d.csv", "id,x,label\n" + "".join(f"r{index},{index % 7 or ''},{'ab'[index % 2]}\n" for index in range(40)))
    for command in ("evaluate", "train", "inspect"):
        result = knn(f"{command} d.csv")
        assert "left out 'id'" in result.err
        assert "Left out" not in result.out
    assert "missing cells" not in knn("inspect d.csv").err
    assert "Left out" in knn("evaluate model.npz").out


def test_listed_labels_have_label_precision(knn, write):
    write_sales(write)
    for command, heading in (("evaluate --errors", "Largest errors"), ("inspect", "Doubtful labels")):
        table = knn(f"{command} d.csv --label 1 --regress").out.partition(heading)[2]
        assert {len(decimals) for decimals in re.findall(r"\.(\d+)", table)} == {1}


def test_class_names_match_in_reports_and_plots(knn, write, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    prefix = "balance_not_updated_after_a_very_long_"
    write("d.csv", "x,label\n" + "".join(f"{index % 17},{prefix}{'ab'[index % 2]}\n" for index in range(40)))
    reports = [knn("evaluate d.csv --plot e.svg").out, knn("inspect d.csv").out]
    knn("plot d.csv -o p.svg")
    for text in (*reports, Path("e.svg").read_text(), Path("p.svg").read_text()):
        assert set(re.findall(r"balance_[\w.]+", text)) == {
            "balance_not_up...a_very_long_a",
            "balance_not_up...a_very_long_b",
        }


def test_rare_class_is_sampled_and_drawn_larger(write, monkeypatch):
    monkeypatch.setattr(plot_data, "MAX_PLOTTED_ROWS", 2000)
    *_, common_points, rare_points = draw_figure(write_rare_class(write, 10_000, 150)).axes[0].collections
    assert len(rare_points.get_offsets()) >= plot_data.MIN_CLASS_SAMPLE_SIZE
    assert rare_points.get_sizes()[0] > 2 * common_points.get_sizes()[0]


def test_long_legend_does_not_overlap_plot(write):
    rows = [f"{index},{index % 40}_is_a_class_with_a_very_long_name\n" for index in range(200)]
    figure = draw_figure(write("d.csv", "x,label\n" + "".join(rows)))
    figure.draw_without_rendering()
    assert figure.axes[0].get_window_extent().x1 <= figure.legends[0].get_window_extent().x0
