import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.features.arrays import ArrayRow
from paracap.data_shards.features.base import Catalogue
from paracap.data_shards.features.matching import match_rows
from paracap.data_shards.format.records import CaptionedImage


def match(files, names, way=None):
    files = files if isinstance(files, dict) else {file: file for file in files}
    images = [CaptionedImage(key, file) for key, file in files.items()]
    matched, missing = match_rows(images, Catalogue([ArrayRow(name, name) for name in names]), way)
    assert matched.keys() ^ missing.keys() == files.keys()
    return {key: [row.name for row in rows.features] for key, rows in matched.items()}


@pytest.mark.parametrize(
    ("key", "file", "name"),
    [
        (9, "other.jpg", "att/9"),
        (9, "000000000009.jpg", "COCO_val2014_000000000009"),
        (9, "train2014/COCO_train2014_000000000009.jpg", "9.0"),
        ("COCO_val2014_000000000009.jpg", "COCO_val2014_000000000009.jpg", "9"),
        (9, "val/a.b c.JPG", "att/a.b c"),
        (9, "val/a.jpg", "att/a.jpg"),
        (9, "caf\u00e9.jpg", "cafe\u0301"),
        ("9", "9", "9.jpg"),
    ],
)
def test_a_row_is_found_by_id_or_by_file(key, file, name):
    assert match({key: file, "x": "x.jpg"}, [name, "19", "att/y"]) == {key: [name]}


def test_one_name_in_two_folders_is_told_apart_and_never_guessed():
    files = ["cats/1.jpg", "dogs/1.jpg", "dogs/2.jpg", "3.jpg", "01.png", "4.jpg", "4.png"]
    names = ["f/cats/1", "f/dogs/1", "f/cats/2", "f/a/3", "f/b/3", "f/01", "f/4"]
    assert match(files, names) == {
        "cats/1.jpg": ["f/cats/1"],
        "dogs/1.jpg": ["f/dogs/1"],
        "01.png": ["f/01"],
    }


def test_ids_and_file_numbers_that_disagree_are_never_guessed():
    files = {1: "0.jpg", 2: "1.jpg", 3: "2.jpg"}
    for names in ("012", "123", "12"):
        with pytest.raises(UserError, match="--match-features id, or --match-features file"):
            match(files, names)
    assert match(files, "123", "file") == {2: ["1"], 3: ["2"]}
    assert match(files, "123", "id") == {1: ["1"], 2: ["2"], 3: ["3"]}
    assert match({1: "3.jpg", 2: "b.jpg", 3: "c.jpg"}, "123") == {1: ["1"], 2: ["2"], 3: ["3"]}
    assert match(files, ["1.jpg", "2.jpg"]) == {2: ["1.jpg"], 3: ["2.jpg"]}


def test_features_of_another_data_set_are_refused_with_an_example_of_each():
    with pytest.raises(UserError, match=r"such as '7'.*id 1 and the file 'a\.jpg'"):
        match({1: "a.jpg"}, ["7"])
