"""`knn interactive`: prompts, validation of responses, and description_path files."""

import io

import pytest


@pytest.fixture
def run_interactive(knn, monkeypatch):
    def run_with_input(input_text, arguments=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(input_text.encode())))
        return knn(f"interactive {arguments}")

    return run_with_input


def test_dating_sample_is_the_default_model(run_interactive):
    result = run_interactive("10\n10000\n0.5\n")
    assert result.lines[:4] == [
        "percentage of time playing games? 10",
        "frequent flier miles earned per year? 10000",
        "liters of ice cream consumed per year? 0.5",
        "You will probably like this person: in small doses",
    ]
    assert "synthetic" in result.err


def test_prompts_again_warns_and_accepts_another_query(run_interactive):
    result = run_interactive("ten\n\n10\n10000\n0,5\ny\n900\n70000\n1\nn\nnever read\n")
    assert result.out.count("You will probably like this person") == 2
    assert "'ten' is not a number" in result.err
    assert "900 is far outside" in result.err
    assert "never read" not in result.out


def test_default_prompts_show_names_and_ranges(run_interactive, knn, write):
    knn("train --k 1", write("d.csv", "size,colour,kind\n1,red,A\n9,blue,B\n"))
    result = run_interactive("?\ngreen\nBLUE\n")
    assert result.lines[:4] == [
        "size (1 to 9)? ?",
        "colour (blue, red)? green",
        "colour (blue, red)? BLUE",
        "The answer is: B",
    ]
    assert "model.npz" in result.err


def test_adjacent_description_file_is_saved_in_model(run_interactive, knn, write):
    toml_text = 'order = ["B"]\nanswer = "{label}, {x}!"\ncolumns.b.question = "How [b]big?"\nlabels.yes = "Surely"\n'
    description_path = write("d.toml", toml_text)
    knn("train --k 1", write("d.csv", "a,b,class\n1,1,YES\n9,9,nope\n"))
    description_path.unlink()
    assert run_interactive("1\n2\n").lines[:3] == ["How [b]big? 1", "a (1 to 9)? 2", "Surely, {x}!"]


@pytest.mark.parametrize(
    "toml_text", ["answer = 3", "order = []\ncolour = 'x'", "[columns.z]\ntitle = 'x'", "answer ="]
)
def test_invalid_description_error_names_the_file(knn, write, toml_text):
    write("d.toml", toml_text)
    assert knn("train --k 1", write("d.csv", "a,class\n1,A\n9,B\n")).has_error("d.toml")


def test_image_model_prompts_for_a_file(run_interactive, knn):
    knn("samples")
    assert "The answer is: 7" in run_interactive("nothing.txt\ndigits/7_0.txt\n", "digits").lines


@pytest.mark.parametrize(
    "toml_text", ["[tool]\nspeed = 1", "= broken", "files = ['a']", "order = 1\na = 2\nb = 3", b"\xff"]
)
def test_unrelated_toml_is_skipped_unless_explicit(knn, write, toml_text):
    write("d.toml", toml_text)
    assert knn("predict --k 1 --row 2 -m", write("d.csv", "a,class\n1,A\n9,B\n")).lines == ["A"]
    assert knn("train d.csv --describe d.toml").has_error("d.toml")
