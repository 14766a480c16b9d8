"""Tables and plots: model protection, valid SVG, and Parquet in constant memory."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from knn_cli.cli.report.table_files import open_table
from knn_cli.errors import DataError

TRAINING_CSV = "x,y,label\n1,2,a\n2,,a\n3,4,b\n4,5,b\n"


@pytest.mark.parametrize("byte_count", [None, 100], ids=["intact", "truncated"])
@pytest.mark.parametrize(
    "command",
    [
        "impute d.csv -o my.model",
        "impute d.csv -o m.csv",
        "impute d.csv -o m.parquet",
        "predict d.csv -m d.csv -o m.tsv",
        "neighbours d.csv -o m.csv",
        "outliers d.csv -o m.parquet",
        "plot d.csv -o m.png",
        "evaluate d.csv --plot m.svg",
    ],
)
def test_output_does_not_overwrite_a_model(command, byte_count, knn, write):
    write("d.csv", TRAINING_CSV)
    knn("train d.csv")
    model_bytes = Path("model.npz").read_bytes()[:byte_count]
    output_path = write(command.split()[-1], model_bytes)
    assert knn(command).has_error(output_path.name, "is a model")
    assert output_path.read_bytes() == model_bytes


def test_model_saved_during_the_run_is_not_overwritten(knn, write):
    write("d.csv", TRAINING_CSV)
    with pytest.raises(DataError, match="is a model"), open_table(Path("out.csv")) as write_table:
        write_table([("x", np.arange(3))])
        knn("train d.csv -o out.csv")
    assert knn("inspect out.csv").status == 0


@pytest.mark.parametrize("label", ["a\x01b", "a\x1b\ufffe\uffffb", "<&]]>--", "_$x^$"])
@pytest.mark.parametrize("command", ["evaluate d.jsonl --plot p.svg", "plot d.jsonl -o p.svg"])
def test_svg_is_valid_for_any_label(label, command, knn, write):
    records = [{f"x{label}": x, "y": x % 3, "label": label if x < 5 else "other"} for x in (1, 2, 3, 7, 8, 9)]
    write("d.jsonl", "\n".join(map(json.dumps, records)))
    result = knn(command, "--threshold", f"{label}=0.3")
    assert result.status == 0, result.err
    assert "other" in "".join(ElementTree.parse("p.svg").getroot().itertext())


def test_parquet_batches_are_not_kept_in_memory():
    baseline_bytes = pa.total_allocated_bytes()
    with open_table(Path("out.parquet")) as write_table:
        for _ in range(30):
            write_table([("x", pa.array(range(100_000)))])
        assert pa.total_allocated_bytes() - baseline_bytes < 1_000_000
    metadata = parquet.read_metadata("out.parquet")
    assert metadata.num_rows == 3_000_000 and metadata.num_row_groups > 1
    assert [path.name for path in Path().iterdir()] == ["out.parquet"]


@pytest.mark.parametrize(
    "batches, expected",
    [
        ([[None], [1]], [None, 1]),
        ([[1], [2.5]], [1.0, 2.5]),
        ([[1], ["a"]], ["1", "a"]),
        ([[[1.5]], [None]], [[1.5], None]),
    ],
)
def test_parquet_type_holds_every_batch(batches, expected):
    with open_table(Path("out.parquet")) as write_table:
        for values in batches:
            write_table([("x", pa.array(values)), ("x", np.zeros(1))])
    assert parquet.read_table("out.parquet").to_pydict() == {"x": expected, "x (2)": [0, 0]}
