import pandas as pd
import pytest

from knn_cli import KNNClassifier
from tests.read_helpers import LoadedFile

POSTCODES = [10115, 80331, 20095] * 4


def infer_type_name(name, cells, **options):
    text = f"x,{name},label\n" + "".join(f"{index}.5,{cell},{'ab'[index % 2]}\n" for index, cell in enumerate(cells))
    return LoadedFile(text, **options).schema.features[-1].type_name


@pytest.mark.parametrize(
    "name",
    ["zip", "ZIP Code", "zipcode", "postcode", "Postal_Code", "shipZip", "zip5", "PLZ", "zip_code_prefix", "邮编"],
)
def test_postcode_name_is_categorical(name):
    assert infer_type_name(name, POSTCODES) == "category"


@pytest.mark.parametrize("name", ["zip_population", "income_by_zip", "gzip", "posts", "postal_cost"])
def test_similar_name_is_numeric(name):
    assert infer_type_name(name, POSTCODES) == "number"


def test_long_column_of_distinct_postcodes_is_categorical():
    assert infer_type_name("zip", range(1_000, 4_000, 3)) == "category"


def test_use_and_fractions_keep_numbers():
    assert infer_type_name("zip", POSTCODES, use=("zip",)) == "number"
    assert infer_type_name("zip", [1.5, 2.25, 3.5] * 4) == "number"


def test_postcodes_in_a_numeric_frame(knn):
    KNNClassifier().fit(pd.DataFrame({"zip": POSTCODES, "x": range(12)}), ["a", "b"] * 6).save("model.npz")
    assert knn("evaluate model.npz --json").json["kinds"] == {"zip": "category", "x": "number"}
