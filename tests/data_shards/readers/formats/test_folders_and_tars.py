import gzip
import os

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.pictures import read_picture
from paracap.data_shards.format.records import Location
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.options import ReadOptions
from tests.data_shards.readers.writing import (
    by_file,
    faults,
    fill,
    json_lines,
    save,
    save_tar,
    splits_of,
)


def test_an_image_folder_takes_its_splits_from_folders(tmp_path):
    train = [{"file_name": "1.jpg", "text": ["A dog", "It runs"]}, {"file_name": "../x.jpg"}]
    fill(tmp_path, dict.fromkeys(["train/1.jpg", "validation/1.jpg", "test/1.jpg"], b""))
    save(tmp_path / "train/metadata.jsonl", json_lines(train))
    save(tmp_path / "validation/metadata.csv", "file_name,caption\n1.jpg,A cat\n")
    found = read_captions([tmp_path])
    assert [(i.id, i.split, i.captions, i.location) for i in found.images] == [
        ("train/1.jpg", "train", ["A dog", "It runs"], Location(tmp_path / "train/1.jpg")),
        ("validation/1.jpg", "val", ["A cat"], Location(tmp_path / "validation/1.jpg")),
        ("test/1.jpg", "test", [], Location(tmp_path / "test/1.jpg")),
    ]
    assert "../x.jpg leads outside this folder" in faults(found)[-1]
    apart = read_captions([tmp_path / "train", tmp_path / "validation/metadata.csv"])
    assert apart.images == found.images[:2]


def test_side_files(tmp_path, caplog):
    files = {
        "a.v2.JPG": b"",
        "a.v2.txt": "A café\r\n\r\nA naïve dog\r\n".encode("cp1252"),
        "cats/b.png": b"",
        "cats/b.png.txt": "Café".encode("cp1252"),
        "bare.jpg": b"",
        "gone.txt": "A cow",
        "README.txt": "My photos",
        "__MACOSX/._a.v2.txt": b"\0\5",
    }
    assert by_file(read_captions([fill(tmp_path, files)])) == {
        "a.v2.JPG": ["A café", "A naïve dog"],
        "bare.jpg": [],
        "cats/b.png": ["Café"],
        "gone.jpg": ["A cow"],
    }
    assert caplog.text.count("Windows-1252") == 1


def test_side_files_serve_as_text_without_their_pictures(tmp_path):
    found = read_captions([fill(tmp_path, {"a.txt": "A dog\nOne dog", "b.txt": "A cat"})])
    assert by_file(found) == {"a.jpg": ["A dog", "One dog"], "b.jpg": ["A cat"]}
    assert not any(image.location for image in found.images)


def test_a_folder_of_caption_files_is_not_taken_for_side_files(tmp_path):
    fill(tmp_path, {"train.txt": "a.jpg,A dog", "val.txt": "b.jpg,A cat"})
    with pytest.raises(UserError, match="Name the caption file itself"):
        read_captions([tmp_path])


def test_one_name_in_two_folders_is_two_pictures(tmp_path):
    for animal in ("cats", "dogs"):
        fill(tmp_path / animal, {"1.jpg": b"", "1.txt": f"Two {animal}"})
    found = read_captions([tmp_path / "cats", tmp_path / "dogs"])
    assert by_file(found) == {"1.jpg": ["Two cats"], "dogs/1.jpg": ["Two dogs"]}


def sample(key, picture, text, **facts):
    return {f"{key}.jpg": picture, f"{key}.txt": text, f"{key}.json": facts}


def test_samples_are_regrouped_by_url_or_hash_and_broken_ones_are_listed(tmp_path):
    first = sample(0, b"dog", "A dog", url="u/dog", sha256="d") | sample(1, b"cat", "A cat")
    second = sample(2, b"smaller dog", "It runs", url="u/dog") | sample(3, b"cat", "")
    second |= sample(4, b"dog", "It jumps", url="u/mirror", sha256="d")
    second |= sample(5, b"cow", "", url="data:" + "x" * 5000, caption="A cow")
    second |= {"6.jpg": b"", "6.json": "{", "7.txt": "No picture", "8.pkl": b"never read"}
    save_tar(tmp_path / "00000.tar", first)
    save_tar(tmp_path / "00001.tar", second)
    fill(tmp_path, {"00000.parquet": b"", "00000_stats.json": b"{}"})
    found = read_captions([tmp_path / "{00000..00001}.tar"])
    assert by_file(found) == {
        "00000.tar/0.jpg": ["A dog", "It runs", "It jumps"],
        "00000.tar/1.jpg": ["A cat"],
        "00001.tar/5.jpg": ["A cow"],
    }
    assert found.images[0].id == "u/dog"
    broken, empty, lone = faults(found)
    assert empty == "sample '3': the caption of 00000.tar/1.jpg is empty"
    assert "not valid JSON" in broken
    assert lone == "00001.tar/7: the sample has no picture"
    assert read_captions([tmp_path]).images == found.images


def test_tars_in_split_folders_keep_their_names_apart(tmp_path, caplog):
    save_tar(tmp_path / "train/0.tar", sample(0, b"dog", "A dog") | sample(1, b"cat", "A cat"))
    save_tar(tmp_path / "val/0.tar", sample(0, b"cow", "A cow") | sample(1, b"cat", "It sits"))
    assert splits_of(read_captions([tmp_path])) == {
        "train/0.tar/0.jpg": "train",
        "train/0.tar/1.jpg": "val",
        "val/0.tar/0.jpg": "val",
    }
    assert "1 picture(s) are in two splits" in caplog.text


@pytest.mark.parametrize("size", [0, 100, 1024, 1600])
def test_a_cut_off_tar_is_refused(tmp_path, size):
    os.truncate(save_tar(tmp_path / "0.tar", sample(0, b"dog", "A dog")), size)
    with pytest.raises(UserError, match=r"0\.tar is cut off or damaged"):
        read_captions([tmp_path / "0.tar"])


def test_a_pattern_must_name_files_that_exist(tmp_path):
    save_tar(tmp_path / "0.tar", sample(0, b"dog", "A dog"))
    with pytest.raises(UserError, match=r"1\.tar is missing"):
        read_captions([tmp_path / "{0..1}.tar"])
    with pytest.raises(UserError, match="more than 1,000,000 files"):
        read_captions([tmp_path / "{0..99999999999}.tar"])


PROSE = "A dog runs. It is brown.\n\nBehind it lies a lake."


@pytest.mark.parametrize(
    ("text", "lines", "captions", "warning"),
    [
        ("A dog runs. It is brown.\nA dog.", None, ["A dog runs. It is brown.", "A dog."], ""),
        (PROSE, None, [PROSE], "--caption-lines separate"),
        (PROSE, "separate", PROSE.split("\n\n"), ""),
        ("A dog.\n\nIt runs.", None, ["A dog.", "It runs."], "--caption-lines joined"),
        ("A dog\nthat runs.", "joined", ["A dog\nthat runs."], ""),
    ],
)
def test_a_text_holds_a_caption_a_line_unless_it_is_prose(
    tmp_path, caplog, text, lines, captions, warning
):
    files = {"a.jpg": b"", "a.txt": text}
    for path in (fill(tmp_path / "folder", files), save_tar(tmp_path / "0.tar", files)):
        caplog.clear()
        (image,) = read_captions([path], ReadOptions(caption_lines=lines)).images
        assert image.captions == captions
        assert warning in caplog.text if warning else not caplog.text


@pytest.mark.parametrize(("sentence", "tags"), [(".caption", ".txt"), (".txt", ".caption")])
def test_sentences_are_taken_before_tags(tmp_path, caplog, sentence, tags):
    files = {"a.jpg": b"", f"a{sentence}": "A dog runs.", f"a{tags}": "no humans, dog, outdoors"}
    fill(tmp_path, files | {"b.jpg": b"", f"b{tags}": "no humans, cat, bed"})
    assert by_file(read_captions([tmp_path])) == {"a.jpg": ["A dog runs."], "b.jpg": []}
    assert f"--caption-extension {tags}" in caplog.text
    found = read_captions([tmp_path], ReadOptions(caption_extension=tags))
    assert by_file(found)["a.jpg"] == ["no humans, dog, outdoors"]


def test_files_that_cannot_be_used_are_counted_and_named(tmp_path, caplog):
    files = {"a.jpg": b"", "a.txt": "A dog", "a.CR2": b"", "b.nef": b"", "b.txt": "A cat"}
    found = read_captions([fill(tmp_path, files | {"clip.mov": b"", "Thumbs.db": b""})])
    assert by_file(found) == {"a.jpg": ["A dog"]}
    assert "b.nef: Paracap cannot read .nef files" in str(*found.left_out)
    assert "3 file(s)" in caplog.text
    assert "'a.CR2', 'b.nef', 'clip.mov'" in caplog.text


def test_boxes_are_not_taken_for_captions(tmp_path):
    fill(tmp_path, {"a.jpg": b"", "a.txt": "0 0.5 0.5 0.2 0.1\n3 0.1 0.2 0.1 0.1\n"})
    with pytest.raises(UserError, match=r"a\.txt.*hold boxes"):
        read_captions([tmp_path])


DOG_AND_CAT = {b"dog": ["A dog"], b"cat": ["A cat"]}


@pytest.mark.parametrize(
    ("members", "expected", "unused"),
    [
        ("a.jpg=dog, a.txt=A dog, a.jpg=cat, a.txt=A cat", DOG_AND_CAT, ""),
        (
            "a.jpg=dog, a.txt=A dog, b.jpg=cow, b.txt=A cow, a.txt=A cat, a.png=cat",
            DOG_AND_CAT | {b"cow": ["A cow"]},
            "",
        ),
        ("a.jpg=dog, b.txt=A cat, a.txt=A dog, b.jpg=cat", DOG_AND_CAT, ""),
        ("a.jpg=dog, a.caption.txt=A dog, b.rgb.jpg=cat, b.txt=A cat", DOG_AND_CAT, ""),
        ("my.dog.jpg=dog, my.dog.txt=A dog, my.cat.jpg=cat, my.cat.jpg.txt=A cat", DOG_AND_CAT, ""),
        ("a.jpg=dog, a.png=mask, a.txt=A dog", {b"dog": ["A dog"]}, "'a.png'"),
        ("a.depth.png=map, a.jpg=dog, a.txt=A dog", {b"dog": ["A dog"]}, "'a.depth.png'"),
        ("a.de.txt=Ein Hund, a.jpg=dog, a.txt=A dog", {b"dog": ["A dog"]}, "'a.de.txt'"),
        ('a.jpg=dog, a.json={"caption":["A dog","It runs"]}', {b"dog": ["A dog", "It runs"]}, ""),
    ],
)
def test_members_are_grouped_as_webdataset_groups_them(tmp_path, caplog, members, expected, unused):
    path = save_tar(tmp_path / "0.tar", [member.split("=") for member in members.split(", ")])
    found = read_captions([path])
    assert {read_picture(image.location): image.captions for image in found.images} == expected
    assert not found.left_out
    assert unused in caplog.text if unused else not caplog.text


def test_compressed_tars_give_their_pictures(tmp_path):
    for number, (content, (text,)) in enumerate(DOG_AND_CAT.items()):
        plain = save_tar(tmp_path / "plain.tar", sample(0, content, "", texts={"en": text}))
        save(tmp_path / f"packed/{number}.tar.gz", gzip.compress(plain.read_bytes()))
    found = read_captions([tmp_path / "packed"], ReadOptions(caption_column=("texts.en",)))
    assert {read_picture(image.location): image.captions for image in found.images} == DOG_AND_CAT
