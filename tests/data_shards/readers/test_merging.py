from collections import Counter
from pathlib import Path

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.splits import complete_splits
from tests.data_shards.readers.writing import by_file, save, splits_of


def merge(folder, files):
    return read_captions([save(folder / name, content) for name, content in files.items()])


def coco(files, captions=()):
    return {
        "images": [{"id": key, "file_name": name} for key, name in files.items()],
        "annotations": [{"image_id": key, "caption": text} for key, text in captions],
    }


def test_a_picture_gets_the_captions_of_all_formats_and_keeps_its_id(tmp_path):
    files = {
        "a.csv": "image,caption\na.jpg,A dog\nb.jpg,A cat\n",
        "b.json": coco({7: "photos/a.jpg"}, [(7, "A dog"), (7, "It runs")]),
        "c.json": [{"image_id": 7, "caption": "It jumps"}],
        "d.txt": "b.jpg#0\tIt sits\n",
    }
    found = merge(tmp_path, files)
    assert found.images == [
        CaptionedImage(7, "photos/a.jpg", ["A dog", "It runs", "It jumps"]),
        CaptionedImage("b.jpg", "b.jpg", ["A cat", "It sits"]),
    ]
    assert found.formats == ["rows", "coco", "results", "flickr8k"]


def test_a_bare_name_joins_neither_of_two_pictures_that_have_it(tmp_path):
    files = {"a.csv": "cats/1.jpg,A cat", "b.csv": "dogs/1.jpg,A dog", "c.csv": "1.jpg,A cow"}
    assert [image.captions for image in merge(tmp_path, files).images] == [
        ["A cat"],
        ["A dog"],
        ["A cow"],
    ]


def test_a_picture_in_two_splits_is_pointed_out_and_stays_held_out(tmp_path, caplog):
    files = {
        "captions_val2014.json": coco({9: "COCO_val2014_000000000009.jpg"}, [(9, "A dog")]),
        "captions_train2017.json": coco({9: "000000000009.jpg"}, [(9, "It runs")]),
    }
    (image,) = merge(tmp_path, files).images
    assert (image.split, image.captions) == ("val", ["A dog", "It runs"])
    assert "COCO_val2014_000000000009.jpg in train and val" in caplog.text


def test_two_ids_of_one_file_share_a_split(tmp_path, caplog):
    files = {
        "train.json": coco({1: "a.jpg"}, [(1, "A dog")]),
        "test.json": coco({2: "a.jpg"}, [(2, "It runs")]),
    }
    assert [image.split for image in merge(tmp_path, files).images] == ["test", "test"]
    assert "in two splits" in caplog.text
    images = [CaptionedImage(number, f"{number // 2}.jpg", ["a"]) for number in range(400)]
    complete_splits(images)
    assert [image.split for image in images[::2]] == [image.split for image in images[1::2]]


def test_an_id_without_a_split_follows_the_other_id_of_its_file(tmp_path):
    files = {"test.json": coco({1: "a.jpg"}, [(1, "A")]), "b.json": coco({2: "a.jpg"}, [(2, "B")])}
    assert [image.split for image in merge(tmp_path, files).images] == ["test", "test"]


def test_a_folder_names_a_split_however_it_is_spelt_unless_all_inputs_share_it(
    tmp_path, monkeypatch
):
    for number, name in enumerate(["dev/a.csv", "dev/b.csv", "train/a.csv"]):
        save(tmp_path / name, f"image,caption\n{number}.jpg,A dog\n")
    monkeypatch.chdir(tmp_path / "dev")
    for other, splits in (("../train/a.csv", ["val", "train"]), ("b.csv", [None, None])):
        assert [i.split for i in read_captions([Path("a.csv"), Path(other)]).images] == splits


def test_an_archive_beside_pictures_is_not_the_data_set(tmp_path):
    save(tmp_path / "a.tif", "picture"), save(tmp_path / "a.txt", "A dog")
    save(tmp_path / "backup.tar", "archive")
    assert [image.captions for image in read_captions([tmp_path]).images] == [["A dog"]]


def test_one_id_for_two_pictures_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"names both cats/1\.jpg and dogs/1\.jpg"):
        merge(tmp_path, {name: coco({1: f"{name}/1.jpg"}) for name in ("cats", "dogs")})


def test_image_info_never_mixes_with_a_split_that_has_captions(tmp_path):
    files = {
        "train.csv": "a.jpg,A dog",
        "image_info_test2014.json": {"images": [{"id": 5, "file_name": "b.jpg"}]},
    }
    assert splits_of(merge(tmp_path, files)) == {"a.jpg": "train", "b.jpg": "test"}
    found = merge(tmp_path, files | {"test.csv": "c.jpg,A cat"})
    assert splits_of(found) == {"a.jpg": "train", "b.jpg": "uncaptioned", "c.jpg": "test"}
    assert by_file(found)["b.jpg"] == []


def test_made_splits_stay_when_images_are_added_or_reordered(caplog):
    def splits(numbers):
        images = [CaptionedImage(number, f"{number}.jpg", ["a"]) for number in numbers]
        complete_splits(images)
        return [image.split for image in images]

    caplog.set_level("INFO")
    assert splits(range(2000))[:1000] == splits(range(999, -1, -1))[::-1]
    assert 70 < Counter(splits(range(2000)))["val"] < 130
    assert sorted(splits(range(3))) == ["test", "train", "val"]
    assert "Made splits by image id: 1 train, 1 val, 1 test." in caplog.text


def test_training_never_validates_on_pictures_without_captions():
    images = [CaptionedImage(number, f"{number}.jpg", ["a"], "train") for number in range(2)]
    images.append(CaptionedImage(2, "2.jpg", [], "val"))
    complete_splits(images)
    assert sorted(image.split for image in images[:2]) == ["train", "val"]
    assert images[2].split == "uncaptioned"


def test_pictures_that_are_only_to_be_captioned_keep_their_split(caplog):
    images = [CaptionedImage(number, f"{number}.jpg", [], "test") for number in range(3)]
    complete_splits(images)
    assert ({image.split for image in images}, caplog.text) == ({"test"}, "")
