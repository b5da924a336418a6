"""`caption --out`, with captions that a test chooses for each picture's colour."""

import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from paracap import Candidate, UserError
from paracap.data_shards.common.spreadsheets import escaped, unescaped
from paracap.data_shards.format.pictures import PictureFolder, locate
from paracap.data_shards.readers import read_captions
from paracap.trainer.outputs.job import caption_into, choose_output
from tests.browser import MARKUP

CAPTIONS = {
    "a.png": 'A "dog", a cat; a bird.',
    "a.bmp": '=HYPERLINK("x") runs',
    "=1+1.png": "-5 degrees",
    "@b/-c.png": "'=a",
    " spaced,\\too.png": "'Tis a dog",
    "sub/a.png": "007",
    "sub/狗 <b>.png": '["a", "b"]',
    "000000000042.jpg": MARKUP,
}


def write_photos(folder):
    for number, name in enumerate(CAPTIONS):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8 + number, 8)).save(folder / name)
    return folder


def by_width(pictures):
    for picture in pictures:
        number = picture.width - 8
        yield [Candidate(list(CAPTIONS.values())[number], -1.0, 1 / (1 + number))]


def write(out, photos, stream=by_width, overwrite=False, settings="one"):
    output = choose_output(Path(out), [photos], overwrite)
    return {k: n for k, n in caption_into(output, [photos], stream, settings).items() if n}


def read_back(source, photos):
    found, folder = read_captions([source]), PictureFolder(photos)
    assert not found.left_out
    names = (locate(one, folder).path.relative_to(photos).as_posix() for one in found.images)
    return {name: one.captions for name, one in zip(names, found.images, strict=True)}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_photos(tmp_path / "photos")


@pytest.mark.parametrize("out", ["t.csv", "t.jsonl", "t.json", ".txt", ".caption"])
def test_every_caption_and_name_comes_back_unchanged(photos, out):
    assert write(out, photos) == {"captioned": len(CAPTIONS)}
    found = read_back(photos if out[0] == "." else Path(out), photos)
    assert found == {name: [text] for name, text in CAPTIONS.items()}


def test_no_cell_is_a_formula_or_a_number_and_coco_gets_its_ids(photos):
    write("t.csv", photos)
    rows = list(csv.reader(Path("t.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0] == ["image", "caption", "confidence"]
    assert not [cell for row in rows for cell in row[:2] if cell[0] in "=+-@ " or cell.isdigit()]
    assert all(unescaped(escaped(text)) == text for text in ("''=a", "'007", "'a", "1/2", " =a"))
    write("t.json", photos)
    assert 42 in [row["image_id"] for row in json.loads(Path("t.json").read_text())]


@pytest.mark.parametrize("out", ["t.csv", ".txt"])
def test_it_resumes_and_captions_again_only_what_has_changed(photos, out):
    def interrupted(pictures):
        for number, found in enumerate(by_width(pictures)):
            if number == 3:
                raise KeyboardInterrupt
            yield found

    with pytest.raises(KeyboardInterrupt):
        write(out, photos, interrupted)
    assert not Path("t.csv").exists()
    with pytest.raises(ZeroDivisionError):
        write(out, photos, lambda pictures: 1 / 0, settings="mistyped")
    assert write(out, photos) == {"resumed": 3, "captioned": 5}
    Image.new("RGB", (9, 9)).save(photos / "sub/a.png")
    assert write(out, photos) == {"resumed": 7, "captioned": 1}
    found = read_back(photos if out[0] == "." else Path(out), photos)
    assert found == {k: [v] for k, v in (CAPTIONS | {"sub/a.png": CAPTIONS["a.bmp"]}).items()}
    assert write(out, photos, settings="other") == {"captioned": 8}


def test_only_its_own_unedited_files_are_replaced(photos, caplog):
    write("t.csv", photos)
    write(".txt", photos)
    for path in (Path("t.csv"), Path("mine.html"), photos / "sub/a.txt"):
        path.write_text("Mine")
    for out in ("t.csv", "mine.html"):
        with pytest.raises(UserError, match="add --overwrite"):
            write(out, photos)
        assert Path(out).read_text() == "Mine"
    assert write(".txt", photos, settings="other") == {"captioned": 7, "kept": 1}
    assert (photos / "sub/a.txt").read_text() == "Mine" and "1 photo(s) keep" in caplog.text
    write("t.csv", photos, overwrite=True)
    write(".txt", photos, overwrite=True)
    assert read_back(Path("t.csv"), photos) == read_back(photos, photos)


def test_bad_pictures_names_and_a_second_writer_get_messages(photos, caplog):
    (photos / "broken.jpg").write_text("no")
    assert write("t.csv", photos) == {"captioned": 8, "failed": 1}
    assert "broken.jpg" in caplog.text
    with pytest.raises(UserError, match=r"must end in \.csv"):
        write("t.txt", photos)
    with pytest.raises(UserError, match="no other `caption` is writing"):
        write("t.csv", photos, lambda pictures: write("t.csv", photos))


def test_a_side_file_never_stands_for_another_photo_or_before_the_users(photos):
    (photos / "sub/a.caption").write_text("Mine")
    for name in ("a.png", "a.bmp", "sub/a.png"):
        output = choose_output(Path(".txt"), [photos / name], False)
        caption_into(output, [photos / name], by_width, "")
    assert {path.name for path in photos.rglob("*.txt")} == {"a.png.txt", "a.bmp.txt"}


def test_one_photo_without_a_sentence_or_a_usable_name_stops_no_other(photos, caplog):
    (photos / "a.png").rename(photos / "a\udcffb.png")

    def picky(pictures):
        return ([] if found[0].text == "007" else found for found in by_width(pictures))

    assert write("t.csv", photos, picky) == {"captioned": 7, "failed": 1}
    assert "sub/a.png meets the controls" in caplog.text and "b.png cannot be" in caplog.text
