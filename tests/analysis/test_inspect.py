import pytest

TABLE = "size,flat,colour,kind\n0,1,red,A\n1,2,red,A\n2,1,red,A\n?,2,red,A\n"
TABLE += "20,1,blue,B\n21,2,blue,B\n22,1,blue,B\n0.5,2,red,B\n"


def test_json_reports_columns_classes_and_suspect_rows(knn, write):
    report = knn("inspect --json --scale none", write("d.csv", TABLE)).json
    size, flat, colour = report["columns"].values()
    assert (size["min"], size["max"], size["missing"]) == (0, 22, 1)
    assert size["power"] == pytest.approx(379.3125 / 698.5)
    assert (flat["power"], colour["power"]) == pytest.approx((0, 0.6))
    assert report["classes"]["A"] == {
        "count": 4,
        "average": {"size": 1, "flat": 1.5, "colour": "red"},
        "typical": {"source": "d.csv", "line": 3},
    }
    assert report["doubtful"] == [{"source": "d.csv", "line": 9, "label": "B", "vote": "A", "against": 1}]


def test_report_uses_column_titles_and_class_names(knn, dating):
    report = knn("inspect", dating).out
    assert all(text in report for text in ("smallDoses", "ice cream", "average", "Doubtful"))


def test_class_average_images_are_drawn(knn):
    knn("samples")
    report = knn("inspect digits").out
    assert "7: average of 5" in report
    assert report.count("█") > 200


def test_regression_reports_suspect_rows(knn, write):
    write("d.txt", "".join(f"{x / 2} {90 if x == 7 else x / 3}\n" for x in range(30)))
    assert knn("inspect d.txt --regress --json").json["doubtful"][0]["line"] == 8
    assert "off by" in knn("inspect d.txt --regress").out
