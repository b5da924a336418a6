import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers import read_captions
from tests.data_shards.readers.writing import by_file, faults, fill, read, splits_of

TEXTS = ["A dog, wet and brown, runs.", "2 cats sleep on a mat", "It is 3,000 years old"]


@pytest.mark.parametrize(
    ("start", "name"),
    [
        ("10{}_ab ", "10{}_ab"),
        ("10{}_ab\t", "10{}_ab"),
        ("my photo {}.jpg ", "my photo {}.jpg"),
        ("{}.JPG: ", "{}.JPG"),
        ("{}.jpg#swa#0 ", "{}.jpg"),
        ("COCO_{}#3 ", "COCO_{}"),
    ],
)
def test_a_line_may_start_with_a_name_or_an_id(tmp_path, start, name):
    found = read(tmp_path, "".join(f"{start.format(n)}{text}\n" for n, text in enumerate(TEXTS)))
    assert by_file(found) == {name.format(n): [text] for n, text in enumerate(TEXTS)}


def test_a_line_without_an_id_is_left_out(tmp_path):
    found = read(tmp_path, "x1 A dog runs\nand it barks\nx2 A cat sits\n")
    assert by_file(found) == {"x1": ["A dog runs"], "x2": ["A cat sits"]}
    assert faults(found) == ["line 2: it does not start with a picture's name or id"]


@pytest.mark.parametrize("lines", [TEXTS, ["一只狗在跑，很快。", "两只猫在睡觉"]])
def test_plain_sentences_are_a_corpus(tmp_path, lines):
    found = read(tmp_path, "\n\n".join(lines))
    assert found.text_only
    assert [group.captions for group in found.images] == [[line] for line in lines]


def test_ids_without_digits_need_the_format(tmp_path):
    found = read(tmp_path, "dog A dog runs\ncat A cat sits\n", format="lines")
    assert by_file(found) == {"dog": ["A dog runs"], "cat": ["A cat sits"]}


def test_parallel_files_are_matched_by_split_and_line(tmp_path):
    files = {
        "train.1.en": "A dog runs here\n\nA cow eats grass\n",
        "train.2.en": "It is a dog\nIt is a cat\nIt is a cow\n",
        "val.en": "A hen lays eggs\n",
        "train_images.txt": "a.jpg\nb.jpg\nc.jpg\n",
        "val_images.txt": "d.jpg#17\n".encode("utf-16"),
    }
    found = read_captions(sorted(fill(tmp_path, files).iterdir()))
    assert by_file(found) == {
        "a.jpg": ["A dog runs here", "It is a dog"],
        "b.jpg": ["It is a cat"],
        "c.jpg": ["A cow eats grass", "It is a cow"],
        "d.jpg": ["A hen lays eggs"],
    }
    assert list(splits_of(found).values()) == ["train", "train", "train", "val"]
    assert faults(found) == ["line 2: the caption of b.jpg is empty"]
    with pytest.raises(UserError, match=r"lists 3 pictures, but .*val\.en has 1 lines"):
        read_captions([tmp_path / "train_images.txt", tmp_path / "val.en"])
    with pytest.raises(UserError, match="only lists pictures"):
        read_captions([tmp_path / "train_images.txt"])


def test_the_header_of_a_single_column_is_no_sentence(tmp_path):
    found = read(tmp_path, 'text\n"A dog, wet, runs"\nA cat sits here\n')
    assert [group.captions for group in found.images] == [["A dog, wet, runs"], ["A cat sits here"]]
