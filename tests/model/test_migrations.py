"""Models of formats 1 and 2 keep their predictions, also after they are saved in the current format."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from knn_cli.model.migrations import FORMAT_VERSION
from knn_cli.model.storage import load_training_set, save_model
from knn_cli.schema.ignore_reason import IgnoreReason
from knn_cli.utils.parallel import ExecutionContext

FORMAT_2_DIRECTORY = Path(__file__).parent / "format2"
RELEASED_DIRECTORY = Path(__file__).parents[1] / "released_models"
RELEASED_PATHS = sorted(RELEASED_DIRECTORY.glob("format[12]/*.npz"))


@pytest.mark.parametrize("path", RELEASED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_saving_again_changes_no_distance(path):
    model = load_training_set(path)
    save_model(model, Path("saved.npz"))
    saved_model = load_training_set(Path("saved.npz"))
    with np.load("saved.npz") as arrays:
        assert arrays["knn_format"] == FORMAT_VERSION
    assert (saved_model.settings, saved_model.schema) == (model.settings, model.schema)
    queries = replace(model.dataset, numbers=model.dataset.numbers * 1.1).take(slice(20))
    expected = model.find_nearest_rows(queries, 2, ExecutionContext(threads=1))
    np.testing.assert_array_equal(saved_model.find_nearest_rows(queries, 2, ExecutionContext(threads=1)), expected)


# The expected values are those of the release that wrote the models. Training again gives other ones.
@pytest.mark.parametrize(
    ("name", "query", "expected"),
    [("lone_location", "48.5,11.5", 76.826988738709), ("rounding_error", "0.5,1.0000000000000002", 59.666666666667)],
)
def test_new_defaults_do_not_apply_to_format_2(knn, name, query, expected):
    path = FORMAT_2_DIRECTORY / f"{name}.npz"
    assert knn("train -o saved.npz", path).status == 0
    for model_path in (path, "saved.npz"):
        assert knn("predict --json --row", query, "-m", model_path).json["label"] == pytest.approx(expected)


def test_format_2_embedding_imputes_an_omitted_feature(knn):
    path = RELEASED_DIRECTORY / "format2/learned.npz"
    command = "predict --explain --json --row"
    assert knn(command, "2=5", "-m", path).json == knn(command, "?,5,?", "-m", path).json
    assert "Taken as missing" in knn(command, "2=5", "-m", path).err


def read_arrays_and_header(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    return arrays, json.loads(arrays.pop("header").item())


def write_with_ignore_reason(source_path, reason):
    """Copy a model with `reason` stored for each of its ignored columns, and return the copy's path."""
    arrays, header = read_arrays_and_header(source_path)
    header["layout"]["ignored"] = dict.fromkeys(header["layout"]["ignored"], reason)
    np.savez("edited.npz", header=json.dumps(header), **arrays)
    return Path("edited.npz")


def find_model_with_ignored_column(version):
    paths = sorted(RELEASED_DIRECTORY.glob(f"format{version}/*.npz"))
    return next(path for path in paths if read_arrays_and_header(path)[1]["layout"]["ignored"])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("it is empty", "empty"),
        ("its values hardly repeat", "high_cardinality"),
        ("an identifier", "identifier"),
        ("it numbers the rows", "row_numbers"),
        ("the label", "label"),
        ("--ignore", "ignore_option"),
        ("--group", "group_option"),
        ("--id", "id_option"),
    ],
)
def test_ignore_reason_text_is_migrated_to_a_code(version, text, code):
    model = load_training_set(write_with_ignore_reason(find_model_with_ignored_column(version), text))
    assert set(model.schema.ignored_columns.values()) == {IgnoreReason(code)}
    save_model(model, Path("saved.npz"))
    _, header = read_arrays_and_header("saved.npz")
    assert set(header["layout"]["ignored"].values()) == {code}


def test_unknown_ignore_reason_is_reported_as_damage(knn):
    path = write_with_ignore_reason(find_model_with_ignored_column(2), "unknown")
    assert knn("inspect", path).has_error("damaged")


@pytest.mark.parametrize("path", RELEASED_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_image_file_flag_is_migrated(path):
    model = load_training_set(path)
    is_one_image_per_file = model.schema.image_shape is not None and not model.dataset.line_numbers.any()
    assert model.schema.is_from_image_files == is_one_image_per_file
