import json
from collections import Counter

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers import read_captions
from tests.data_shards.readers.writing import TEXT_FORMATS, by_file, faults, read

TOKENS = 'a.jpg#0\tA café, "open" .\na.jpg#1\tA dog .\nb c.v2.JPG#0\tTwo\tcats\n'
EXPECTED = {"a.jpg": ['A café, "open" .', "A dog ."], "b c.v2.JPG": ["Two\tcats"]}
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
    "annotations": [{"image_id": 8, "caption": "two\ncats "}, {"image_id": 7, "caption": "狗"}],
}


@pytest.mark.parametrize(
    "content",
    [
        TOKENS,
        TOKENS.encode("utf-8-sig"),
        TOKENS.encode("utf-16"),
        TOKENS.encode("utf-16-be"),
        TOKENS.encode("cp1252"),
        TOKENS.replace("\n", "\r\n"),
        TOKENS.replace("\n", "\r"),
        TOKENS.replace("\n", "\n\t\n\n"),
        "My captions\nimage\tcaption\n" + TOKENS,
        TOKENS.replace(" .\na.jpg#1", " .a.jpg#1"),
        TOKENS.replace("a.jpg#0", "a.jpg.1#0"),
        TOKENS.replace("#1\t", " #1 "),
        TOKENS.replace("#1\t", "\t"),
        TOKENS.replace('\tA café, "open" .', ',"A café, ""open"" ."').replace("#1\t", "#1;"),
    ],
)
def test_flickr8k_reads_the_same_however_it_was_saved(tmp_path, content):
    found = read(tmp_path, content)
    assert by_file(found) == EXPECTED
    assert not found.left_out


def test_flickr8k_lists_give_the_splits(tmp_path):
    (tmp_path / "Flickr_8k.devImages.txt").write_text("a.jpg\r\nnowhere.jpg\r\n")
    found = read(tmp_path, TOKENS)
    assert [image.split for image in found.images] == ["val", "unlisted"]
    assert "line 2: nowhere.jpg has no captions" in str(found.left_out[0])
    (tmp_path / "Flickr_8k.testImages.txt").write_text("a.jpg\n")
    found = read(tmp_path, TOKENS)
    assert (found.images[0].split, found.in_two_splits) == ("test", {"a.jpg": {"val", "test"}})


def test_empty_captions_and_stray_lines_are_listed_with_their_place(tmp_path):
    found = read(tmp_path, TOKENS + "a.jpg#2\t \nwhat is this\na.jpg#3\t .\n")
    assert by_file(found) == EXPECTED
    assert [fault.place.split(", ")[1] for fault in found.left_out] == [
        "line 4",
        "line 5",
        "line 6",
    ]


def test_coco_files_merge_and_take_their_splits_from_their_names(tmp_path):
    other = {
        "images": [{"id": 9, "file_name": "c.jpg"}],
        "annotations": [{"image_id": 1, "caption": "x"}],
    }
    (tmp_path / "captions_train2017.json").write_text(json.dumps(COCO))
    (tmp_path / "captions_val2017.json").write_text(json.dumps(other))
    found = read_captions(sorted(tmp_path.iterdir()))
    assert found.images == [
        CaptionedImage(7, "a.jpg", ["狗"], "train"),
        CaptionedImage(8, "b.jpg", ["two\ncats"], "train"),
        CaptionedImage(9, "c.jpg", [], "val"),
    ]
    assert "annotations[0]: image_id 1 is not among" in str(found.left_out[0])


def test_coco_references_need_no_list_of_images(tmp_path):
    found = read(tmp_path, {"annotations": COCO["annotations"]})
    assert [(image.id, image.captions) for image in found.images] == [
        (8, ["two\ncats"]),
        (7, ["狗"]),
    ]


def test_karpathy_json(tmp_path):
    coco = {"filepath": "val2014", "filename": "a.jpg", "cocoid": 3, "split": "restval"}
    flickr = {"filename": "b.jpg", "split": "test", "sentences": [{"tokens": ["two", "cats"]}]}
    found = read(tmp_path, {"images": [{**coco, "sentences": [{"raw": "A dog."}]}, flickr]})
    assert found.images == [
        CaptionedImage(3, "val2014/a.jpg", ["A dog."], "train"),
        CaptionedImage("b.jpg", "b.jpg", ["two cats"], "test"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a caption file"),
        ("just words\n", "not a caption file"),
        ('{"images": [\n{"id": 1', "line 2, column 9: not valid JSON"),
        ("A dog\ta.jpg#0\n", "another order"),
        ("a.jpg#0\tA dog\tseen\na.jpg#1\tA cat\tseen\n", "other columns"),
        ("[" * 100_000, "nested too deeply"),
        (TOKENS.encode("utf-16")[:-1], "byte 1.*: not utf-16"),
        ({"images": []}, "names no pictures"),
        ({"images": [{"file_name": "a.jpg"}]}, r"images\[0\]: 'id' is missing"),
        ({"images": [7]}, r"images\[0\]: expected an object"),
        ({"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}, "also that of a"),
        ({**COCO, "annotations": [{"image_id": 7, "bbox": []}]}, "not instances"),
        ({"images": [{"filename": "a", "split": "trian", "sentences": []}]}, "mean 'train'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_name_and_the_place(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"captions\.txt.*{message}"):
        read(tmp_path, content)


def test_real_files(reference_data):
    flickr = read_captions([reference_data / "flickr8k"])
    sizes = Counter(image.split for image in flickr.images)
    assert sizes == {"train": 6000, "val": 1000, "test": 1000, "unlisted": 92}
    assert {len(image.captions) for image in flickr.images} == {5}
    coco = read_captions([reference_data / "samples" / "captions_val2017.json"])
    assert (len(coco.images), sum(len(image.captions) for image in coco.images)) == (5000, 25_014)


@pytest.mark.parametrize("kind", [*TEXT_FORMATS, "csv-unquoted"])
def test_real_captions_are_read_back_from_every_format(reference_data, tmp_path, kind):
    captions = by_file(read_captions([reference_data / "flickr8k"]))
    if kind not in TEXT_FORMATS:  # There, a last comma is a spreadsheet's padding.
        captions = {name: [text.rstrip(" ,") for text in captions[name]] for name in captions}
    rows = (f"{name},{text}\n" for name, texts in captions.items() for text in texts)
    text = TEXT_FORMATS[kind](captions) if kind in TEXT_FORMATS else "".join(rows)
    assert by_file(read(tmp_path, text)) == captions


def test_a_flickr8k_caption_that_a_spreadsheet_saved_over_two_lines(tmp_path):
    found = read(
        tmp_path, 'b#0\tA cow\na.jpg#0\t"A ""dog""\nruns"\na.jpg#1\t"Stop\na.jpg#2\tNow"\n'
    )
    assert by_file(found) == {"a.jpg": ['A "dog"\nruns', '"Stop', 'Now"']}
    assert faults(found) == ["line 1: not of the form name.jpg#0<TAB>caption"]
