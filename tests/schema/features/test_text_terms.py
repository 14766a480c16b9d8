import json

import numpy as np
import pytest

TRAINING_CSV = "x,message,label\n1,harbor bank,a\n1,maple foods,a\n1,orion steel \u2764\ufe0f,b\n1,,b\n"


def find_nearest(knn, text):
    (nearest,) = knn("neighbours model.npz --k 1 --json --row", f"x=1,message={text}").json["neighbours"]
    return nearest["line"], nearest["distance"]


@pytest.fixture
def trained_model(knn, write):
    assert knn("train --text message --k 1", write("d.csv", TRAINING_CSV)).status == 0


@pytest.mark.usefixtures("trained_model")
def test_each_unseen_term_increases_the_distance(knn):
    results = [find_nearest(knn, f"harbor bank {extra}") for extra in ("", "kyiv", "kyiv quux")]
    lines, distances = zip(*results)
    assert lines == (2, 2, 2)
    assert 0 == distances[0] < distances[1] < distances[2]


@pytest.mark.usefixtures("trained_model")
def test_unseen_terms_differ_from_an_empty_text(knn):
    assert find_nearest(knn, "kyiv")[1] > 0


@pytest.mark.usefixtures("trained_model")
@pytest.mark.parametrize("heart", ["\u2764", "\u2764\ufe0e", "\u2764\ufe0f"])
def test_variation_selector_is_ignored(knn, heart):
    assert find_nearest(knn, f"orion steel {heart}") == (4, 0)


def test_appended_terms_of_a_condensed_model_stay_distinct(knn, write):
    knn("train --text message --k 1 --condense", write("d.csv", TRAINING_CSV))
    assert knn("train --append", write("more.csv", "x,message,label\n1,kyiv,a\n")).status == 0
    assert find_nearest(knn, "kyiv")[1] == 0
    assert find_nearest(knn, "quux")[1] > 0


@pytest.mark.usefixtures("trained_model")
def test_format_2_model_keeps_its_rules_when_saved_again(knn, write):
    with np.load("model.npz") as archive:
        arrays = dict(archive)
    header = json.loads(arrays["header"].item())
    del header["layout"]["features"][1]["version"], arrays["sparse0_unseen_rarity"]
    np.savez("model.npz", **arrays | {"header": np.array(json.dumps(header)), "knn_format": np.array(2)})
    assert find_nearest(knn, "harbor bank kyiv") == (2, 0)
    assert knn("train --append", write("more.csv", "x,message,label\n1,delta print,a\n")).status == 0
    assert find_nearest(knn, "harbor bank kyiv") == (2, 0)
