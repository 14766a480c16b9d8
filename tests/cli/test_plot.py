"""`knn plot` and `knn evaluate --plot`."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest


def read_svg_texts(svg_path):
    return {element.text for element in ElementTree.parse(svg_path).iter() if element.tag.endswith("text")}


def write_random_table(write, feature_count):
    rows = np.random.default_rng(0).random((40, feature_count)).round(3).tolist()
    header = ",".join(f"$x_{index}$" for index in range(feature_count))
    lines = [f"{header},class\n"]
    for row in rows:
        label = "_A" if row[0] < 0.5 else "猫<"
        lines.append(f"{', '.join(map(str, row))},{label}\n")
    return write("d.csv", "".join(lines))


@pytest.mark.parametrize(
    ("feature_count", "expected"),
    [(1, "$x_0$"), (2, "Decision regions"), (3, "$x_2$"), (5, "$x_4$"), (9, "first principal")],
)
def test_layout_depends_on_feature_count_and_text_is_literal(knn, write, feature_count, expected):
    assert knn("plot -o d.svg", write_random_table(write, feature_count)).status == 0
    texts = read_svg_texts("d.svg")
    assert {"_A", "猫<"} <= texts
    assert any(text.startswith(expected) for text in texts)


@pytest.mark.parametrize(("name", "magic_bytes"), [("d.png", b"\x89PNG"), ("d.PDF", b"%PDF")])
def test_png_and_pdf_formats(knn, dating, name, magic_bytes):
    knn("plot", dating, "-o", name)
    assert Path(name).read_bytes().startswith(magic_bytes)


def test_bitmaps_categories_and_regression_are_plotted(knn, write):
    knn("samples")
    knn("plot digits -o digits.svg")
    assert "7 (5)" in read_svg_texts("digits.svg")
    knn("plot --regress --k 1 -o d.svg", write("d.csv", "x,colour,price\n1,red,1.5\n2,blue,2.5\n3,red,4\n"))
    assert {"red", "blue", "price"} <= read_svg_texts("d.svg")


def test_missing_matplotlib_error_has_install_command(knn, dating, monkeypatch):
    monkeypatch.setattr("sys.executable", "/my env/python")
    monkeypatch.setattr("knn_cli.utils.optional_dependencies.find_spec", {"pip": True}.get)
    assert knn("plot -o d.png", dating).has_error('"/my env/python" -m pip install matplotlib')
    monkeypatch.setattr("knn_cli.utils.optional_dependencies.find_spec", {}.get)
    assert knn("plot -o d.png", dating).has_error('uv pip install --python "/my env/python" matplotlib')


def test_binary_evaluation_has_matrix_and_curve(knn, write):
    report = knn("evaluate --json --plot e.svg", write_random_table(write, 2)).json
    assert {"_A", "猫<", "recall", *(str(count) for row in report["confusion"] for count in row)} <= read_svg_texts(
        "e.svg"
    )


def test_small_classes_are_merged_in_matrix(knn, write):
    write("d.csv", "x,class\n" + "".join(f"{index / 7},$c{index // 4}$\n" for index in range(400)))
    knn("evaluate d.csv --plot e.svg")
    assert {"$c0$", "70 more"} <= read_svg_texts("e.svg")


@pytest.mark.parametrize("row_count", [30, 6000])
def test_regression_and_k_list_are_plotted(knn, write, row_count):
    write("d.csv", "x,$y$\n" + "".join(f"{index / 7},{index % 11 / 2}\n" for index in range(row_count)))
    knn("evaluate d.csv --regress --plot e.svg")
    assert {"true: $y$", "predicted"} <= read_svg_texts("e.svg")
    knn("evaluate d.csv --regress --k 1-5 --plot k.svg")
    assert any(text.startswith("best: ") for text in read_svg_texts("k.svg"))


def test_evaluation_plot_does_not_overwrite_input(knn, dating):
    Path("e.svg").hardlink_to(dating)
    assert knn("evaluate --plot e.svg", dating).has_error("is read by this run", "--plot")
    assert knn("evaluate --plot e.jpg", dating).has_error("--plot", ".png", status=2)


def test_matrix_is_plotted_if_class_is_too_small_for_curve(knn, write):
    write("d.csv", "x,label\n" + "1,yes\n" * 6 + "1,no\n")
    assert knn("evaluate d.csv --k 1 --plot p.svg").status == 0
    assert "Confusion matrix" in Path("p.svg").read_text()
