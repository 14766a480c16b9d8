import gzip
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import parquet

from tests.analysis.test_impute import make_typed_frames

# Each ⟨missing|filled⟩ is a cell before and after.
TEMPLATES = {
    "titles": "Sales\r\n\r\n# note\r\nx,y,c\r\n1,10,a\r\n# more\r\n2,⟨NA|10⟩,a\r\n\r\n1,10,a\r\n9,90,b\r\n8,90,⟨|b⟩",
    "old mac": "y;x\r10;1,5\r10;⟨?|1,75⟩\r10;2,0\r90;9,1\r90;9,25\r",
    "padded": "1, 10, a\n2, ⟨?|10⟩, a\n1, 10, ⟨?|a⟩\n1, 10, a\n9, 90, b\n",
    "spaces": '  1   10  "a b"\n  2   ⟨?|10⟩\t"a b"\n  1   10  ⟨?|"a b"⟩\n1 10 "a b"\n  9   90  "c d"\n',
    "R": '"x","c"\n"1",1,"a"\n"2",2,"a"\n"3",1,⟨NA|"a"⟩\n"4",9,"b"\n"5",9,"b"\n',
    "quotes": 'c,x,y\n"a,\n""b",1,10\n"a,\n""b",1,⟨""|10⟩\n⟨|"a,\n""b"⟩,1,10\nd,9,90\nd,9,90\n',
    "lone quote": 'c\tx\ty\n"a\t1\t10\n"a\t1\t⟨|10⟩\n"a\t1\t10\nb"\t9\t90\nb"\t9\t90\n',
    "units": 'x,cost,mass\n1,"$1,000.00",1.5 kg\n1,"$1,001.00",2.5 kg\n1,⟨|"$1,000.50"⟩,⟨|2.0 kg⟩\n9,$5.25,9.0 kg\n',
    "integers": "x,n,m\n1,2,-2\n1,3,-3\n1,⟨|3⟩,⟨|-3⟩\n9,9,9\n",
    "booleans": "x,on\n1,TRUE\n1,TRUE\n1,⟨|TRUE⟩\n9,FALSE\n",
    "dates": "x,d\n1,19.04.2021\n1,23.04.2021\n1,⟨|21.04.2021⟩\n9,01.01.2020\n9,01.01.2020\n",
    "times": "x;d\n1;Apr 1, 2021 11:00 AM\n1;Apr 1, 2021 3:30 PM\n1;⟨|Apr 1, 2021 1:15 PM⟩\n9;Apr 1, 2021 3:30 PM\n",
    "zones": "x,d\n1,2021-04-01T23:00+02:00\n1,2021-04-02T03:00+02:00\n1,⟨|2021-04-02T01:00+02:00⟩\n",
    "location": "x,lat,lon\n1,10.0,179.0\n1,10.0,-177.0\n1,⟨|10.0⟩,⟨|-179.0⟩\n1,10.50,⟨|-179.0⟩\n9,50.0,0.0\n",
    "vector": "x,v\n1,[1 2.5]\n1,[3 3.5]\n1,⟨|[2 3]⟩\n9,[9 9]\n",
    "label": "x,y,class\n1,10,a\n1,10,\n1,⟨|10⟩,b\n9,90,b\n9,90,b\n",
    "empty row": "x,y\n1,10\n,\n1,10\n1,⟨|10⟩\n9,90\n",
}


def expand_template(template):
    """Return the input text and the expected output text."""
    segments = [segment.split("|") for segment in template.replace("⟩", "⟨").split("⟨")]
    return "".join(segment[0] for segment in segments), "".join(segment[-1] for segment in segments)


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("donors", ["", "-m d.txt"])
def test_only_the_missing_cells_change(name, donors, knn, write):
    input_text, expected_text = expand_template(TEMPLATES[name])
    write("d.txt", input_text)
    result = knn(f"impute d.txt --k 2 -o out.txt {donors}")
    assert result.status == 0, result.err
    assert Path("out.txt").read_bytes().decode() == expected_text


@pytest.mark.parametrize(
    "bom, codec, option", [("\ufeff", "utf-8", ""), ("\ufeff", "utf-16-be", ""), ("", "gb18030", "--encoding gb18030")]
)
def test_encoding_is_preserved(bom, codec, option, knn, write):
    input_text, expected_text = expand_template(bom + "色,x\r\n红,1\r\n红,1\r\n⟨|红⟩,1\r\n蓝,9\r\n")
    write("d.csv.gz", gzip.compress(input_text.encode(codec)))
    assert knn(f"impute d.csv.gz --k 2 -o out.csv {option}").status == 0
    assert Path("out.csv").read_bytes() == expected_text.encode(codec)


def test_ordinal_cell_gets_valid_level_and_invalid_row_is_copied(knn, write):
    write("d.csv", "x,size\n1,S\n1,L\n1,2,3\n1,\n9,L\n")
    lines = knn("impute d.csv --k 2 --order size=S,M,L --skip-bad-rows").lines
    assert lines == ["x,size", "1,S", "1,L", "1,2,3", "1,M", "9,L"]


def test_text_is_measured_but_not_imputed(knn, write):
    write("d.csv", "note,y\nred fox,1\nblue sea,9\nthe red fox,\n,5\n")
    result = knn("impute d.csv --k 1 --text note")
    assert result.lines[3:] == ["the red fox,1", ",5"]
    assert "1 in 'note'). Text is measured" in result.err


def test_label_is_not_measured(knn, write):
    write("d.csv", "sick,y,x\nyes,10,1\nno,20,2\nno,,1.4\nyes,30,3\n")
    without_label = knn("impute d.csv --k 1")
    with_label = knn("impute d.csv --k 1 --label sick")
    assert without_label.lines[3] == "no,20,1.4"
    assert "--label" in without_label.err
    assert "median" not in without_label.err
    assert with_label.lines[3] == "no,10,1.4"
    assert "--label" not in with_label.err


def test_model_fills_file_in_that_files_format(knn, write):
    write("train.csv", "x,y,class\n1.5,10.25,a\n2.5,10.75,a\n9,90,b\n")
    write("new.csv", "y;x\n;1,7\n80,5;\n")
    knn("train train.csv")
    assert knn("impute new.csv -m model.npz --k 1").lines == ["y;x", "10,25;1,7", "80,5;9,0"]
    assert knn("impute model.npz").has_error("-m model.npz", status=2)


def test_parquet_keeps_its_schema(knn):
    complete, incomplete = make_typed_frames()
    incomplete.rename_axis("row").set_axis(list(incomplete.index)).to_parquet("d.parquet")
    assert knn("impute d.parquet --k 3 -o out.parquet").status == 0
    assert parquet.read_schema("out.parquet").equals(parquet.read_schema("d.parquet"), check_metadata=True)
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), complete)


def test_struct_column_requires_parquet_output(knn):
    pd.DataFrame({"x": [1, 1], "y": [2.5, None], "s": [{"a": 1}] * 2}).to_parquet("d.parquet")
    assert knn("impute d.parquet --ignore s -o out.csv").has_error("'s'", "-o FILE.parquet")
    assert "Filled 1 cell" in knn("impute d.parquet --ignore s -o out.parquet").err


def test_other_formats_become_csv(knn, write):
    write("d.jsonl", '{"x": 1, "c": "a,b"}\n{"x": 1, "c": "a,b"}\n{"x": 2}\n{"x": 9, "c": "d"}\n')
    assert knn("impute d.jsonl --k 2").lines == ["x,c", '1,"a,b"', '1,"a,b"', '2,"a,b"', "9,d"]
    (entry,) = map(json.loads, knn("impute d.jsonl --k 2 --json").lines)
    assert entry == {"source": "d.jsonl", "line": 3, "column": "c", "value": "a,b"}
    assert knn("impute d.jsonl -o d.jsonl").has_error("not replaced")
    assert knn("impute d.jsonl -o out.xlsx").has_error(".csv", status=2)


def test_small_piped_input_does_not_import_heavy_libraries():
    input_text, expected_text = expand_template(TEMPLATES["units"])
    command = [sys.executable, "-X", "importtime", "-m", "knn_cli", "impute", "-", "--k", "2"]
    result = subprocess.run(command, input=input_text, capture_output=True, text=True)
    assert result.stdout == expected_text
    assert not {"numba", "scipy", "pandas"} & {line.split()[-1] for line in result.stderr.splitlines()}


@pytest.mark.parametrize("data", ["d.zip", "d.zip/d.csv", "directory", "d.zip -m directory"])
def test_single_partition_zip_or_directory_is_unwrapped(knn, write, data):
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.write(write("directory/d.csv", "x,y\n1,5\n2,\n9,7\n"), "d.csv")
    assert knn(f"impute {data} --k 1").lines == ["x,y", "1,5", "2,5", "9,7"]


def test_parquet_is_filled_in_a_zip_and_in_one_partition(knn):
    table = pd.DataFrame({"x": [1, 2, 9], "y": [5, None, 7], "site": "a"})
    table.to_parquet("directory", partition_cols=["site"])
    with zipfile.ZipFile("d.zip", "w") as archive:
        archive.writestr("d.parquet", table.to_parquet())
    for data in ("d.zip", "directory"):
        assert knn(f"impute {data} --k 1 -o out.parquet").status == 0
        assert parquet.read_table("out.parquet").to_pydict() == {"x": [1, 2, 9], "y": [5, 5, 7], "site": ["a"] * 3}
