import pytest

from knn_cli.errors import DataError
from tests.read_helpers import LoadedFile


def read_categories(values, **options):
    text = "x,answer,label\n" + "".join(f"{index}.5,{value},{'ab'[index % 2]}\n" for index, value in enumerate(values))
    return LoadedFile(text, use=("answer",), **options).schema.features[1].categories


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["No", "No", "NO", "no", "Yes"], ("No", "Yes")),
        (["CA", "CA", "ca", "NY", "NY", "ny"], ("CA", "NY")),
        (["AA", "AA", "aa", "UA"], ("AA", "UA")),
        (["mm", "mm", "MM", "inch"], ("inch", "mm")),
    ],
)
def test_case_is_ignored(values, expected):
    assert read_categories(values * 2) == expected


@pytest.mark.parametrize(
    "values",
    [["a", "A", "other"], ["AA", "Aa"], ["AA", "Aa", "aa", "unknown"], ["AaBb", "AABB"], ["3.1", "3.10", "a", "b"]],
)
def test_ambiguous_spellings_are_an_error(values):
    with pytest.raises(DataError, match="--spellings"):
        read_categories(values * 2)
    assert len(read_categories(values * 2, spellings="keep")) == len(values)


def test_percentage_matches_a_category_stored_as_a_fraction(knn, write):
    knn("train --categorical rate --k 1", write("d.csv", "rate,label\n0.1,a\n0.075,b\n1,c\n"))
    assert knn("predict", write("queries.csv", "rate\n10%\n7.5%\n100%\n")).lines == ["a", "b", "c"]
    assert knn("train --append", write("more.csv", "rate,label\n10%,a\n20%,b\n")).status == 0
    assert knn("inspect --json").json["columns"]["rate"]["values"] == ["0.075", "0.1", "1", "20%"]


def test_na_among_country_codes_is_a_group():
    text = "x,country,label\n" + "".join(f"{index}.5,{code},a\n" for index, code in enumerate(["NA", "FR", "DE"] * 2))
    result = LoadedFile(text, group="country")
    assert result.schema.group.categories == ("DE", "FR", "NA")
    assert result.dataset.groups.tolist() == [2, 1, 0] * 2
