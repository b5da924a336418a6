"""Parquet, workbooks, zip and gzip."""

import gzip
import io
import re
import subprocess
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from paracap.data_shards.common import archives
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.pictures import BadPictureError, PictureFolder, locate, read_picture
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.readers import read_captions
from tests.data_shards.readers.writing import (
    by_file,
    faults,
    fill,
    picture,
    read,
    save,
    splits_of,
    zipped,
)
from tests.support import contents

RED, BLUE, GREEN = map(picture, ("red", "blue", "green"))
EXPECTED = {RED: ["A red box", "It is red"], BLUE: ["A blue ball"]}
ROWS = [(RED, "a.png", "A red box"), (BLUE, "b.png", "A blue ball"), (RED, "a.png", "It is red")]
TABLE = "image,caption\n" + "".join(f"{name},{text}\n" for _, name, text in ROWS)
BY_FILE = {"a.png": EXPECTED[RED], "b.png": EXPECTED[BLUE]}


def by_picture(found, folder=None):
    return {read_picture(locate(image, folder)): image.captions for image in found.images}


def parquet(rows, **options):
    content = io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(rows), content, row_group_size=2, **options
    )
    return content.getvalue()


@pytest.mark.parametrize(
    "row",
    [
        lambda content, name, text: {"image": {"bytes": content, "path": name}, "text": text},
        lambda content, name, text: {"image": {"bytes": content, "path": None}, "text": [text]},
        lambda content, name, text: {"image": {"bytes": content, "path": "x.png"}, "text": text},
        lambda content, name, text: {"jpg": content, "filename": name, "caption": text, "v": [0.5]},
        lambda content, name, text: {"mask": GREEN, "image": content, "caption": text},
        lambda content, name, text: {"image": {"bytes": None, "path": name}, "text": text},
        lambda content, name, text: {
            "images": [{"bytes": content, "path": None}],
            "messages": [{"role": "assistant", "content": text}],
        },
    ],
)
def test_parquet_gives_each_picture_its_captions_across_files(tmp_path, row):
    rows = [row(*one) for one in ROWS]
    files = {"data/val-0.parquet": parquet(rows[:1]), "data/val-1.parquet": parquet(rows[::-1])}
    found = read_captions([fill(tmp_path, files | {"README.md": "", "a.png": RED, "b.png": BLUE})])
    assert (by_picture(found), found.left_out) == (EXPECTED, [])
    assert [image.split for image in found.images] == ["val", "val"]


def test_a_worker_process_can_read_an_embedded_picture(tmp_path):
    place = locate(*read(tmp_path, parquet([{"image": GREEN, "text": "A tile"}])).images, None)
    copy = subprocess.run(["cat", place.path], capture_output=True, check=True).stdout
    assert copy[place.offset :][: place.size] == GREEN


def test_a_row_without_its_picture_is_left_out(tmp_path):
    found = read(tmp_path, parquet([{"image": RED, "text": "A box"}, {"image": None, "text": "A"}]))
    assert faults(found) == ["row 1: the picture's name is empty"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.merge_cells(row) if isinstance(row, str) else sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def test_a_sheet_is_read_as_a_table(tmp_path, caplog):
    rows = [[], [None, "My photos"], [None, "image_id", "Caption"], [None, 42, 'A "dog",\nwet']]
    rows += [[None, None, "It runs"], [None, 7, None], "B4:B5"]
    found = read(tmp_path, workbook(Notes=[["Ask Ann first"]], Photos=rows))
    assert [(i.id, i.captions) for i in found.images] == [
        (42, ['A "dog",\nwet', "It runs"]),
        (7, []),
    ]
    assert str(*found.left_out).endswith("sheet 'Photos', row 6: the caption of 7 is empty")
    assert "sheet 'Notes' has no known columns" in caplog.text


def test_an_opendocument_sheet_is_read_too(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, line.split(',')))}</table:table-row>"
        for line in TABLE.splitlines()
    )
    files = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest/>",
        "content.xml": f'<table:table table:name="Photos">{rows}</table:table>',
    }
    assert by_file(read(tmp_path, zipped(files))) == BY_FILE


def test_several_sheets_are_splits_or_need_a_flag(tmp_path):
    dog, cat = [["a.jpg", "A dog"]], [["b.jpg", "A cat"]]
    assert splits_of(read(tmp_path, workbook(Train=dog, Test=cat))) == {
        "a.jpg": "train",
        "b.jpg": "test",
    }
    with pytest.raises(UserError, match="--sheet old or --sheet new"):
        read(tmp_path, workbook(old=dog, new=cat))
    assert by_file(read(tmp_path, workbook(old=dog, new=cat), sheet="new")) == {"b.jpg": ["A cat"]}


PHOTOS = {"set/pics/a.png": RED, "set/pics/b.png": BLUE, "__MACOSX/set/pics/._a.png": b"\0"}
SIDE_FILES = {"set/pics/a.txt": "A red box\nIt is red", "set\\pics\\b.txt": "A blue ball"}


@pytest.mark.parametrize(
    "captions",
    [
        SIDE_FILES,
        {"set/pics/metadata.csv": TABLE},
        {"set/captions.csv.gz": gzip.compress(TABLE.encode()), "README.txt": "My photos"},
        {"set/list.xlsx": workbook(one=[row[1:] for row in ROWS])},
    ],
)
def test_a_zip_is_read_as_its_folder(tmp_path, captions):
    assert by_picture(read(tmp_path, zipped(PHOTOS | captions), "photos.zip")) == EXPECTED


def test_a_path_may_lead_into_a_zip(tmp_path):
    path = save(tmp_path / "all.zip", zipped(PHOTOS | {"en.csv": TABLE, "de.csv": "a.png,Rot"}))
    with pytest.raises(UserError, match=r"all\.zip/en\.csv"):
        read_captions([path])
    assert by_picture(read_captions([path / "en.csv"]), PictureFolder(path / "set")) == EXPECTED
    with pytest.raises(UserError, match=r"fr\.csv: No such file"):
        read_captions([path / "fr.csv"])


def test_names_that_macos_zips_without_the_utf8_flag(tmp_path):
    content = zipped({"cafXX.png": RED, "cafXX.txt": "A box"}).replace(b"cafXX", "café".encode())
    assert by_file(read(tmp_path, content)) == {"café.png": ["A box"]}


def test_a_zip_cannot_reach_outside_itself(tmp_path, caplog):
    link = zipfile.ZipInfo("b.txt")
    link.external_attr = 0o120777 << 16
    members = [(f"{tmp_path}/a.png", RED), (f"{tmp_path}/a.txt", "A box"), (link, "../other.txt")]
    fill(tmp_path, {"in/1.zip": zipped(members), "in/2.zip": zipped({"../a.png": RED})})
    before = contents(tmp_path)
    assert by_picture(read_captions([tmp_path / "in/1.zip"])) == {RED: ["A box"]}
    assert "'b.txt', are links" in caplog.text
    with pytest.raises(UserError, match=r"'\.\./a\.png' leads outside"):
        read_captions([tmp_path / "in/2.zip"])
    assert contents(tmp_path) == before


def test_a_damaged_member_costs_only_its_picture(tmp_path):
    content = bytearray(zipped(PHOTOS | SIDE_FILES))
    content[60] ^= 0xFF
    damaged, whole = read(tmp_path, bytes(content)).images
    assert read_picture(whole.location) == BLUE
    with pytest.raises(BadPictureError, match=r"a\.png.*damaged zip"):
        read_picture(damaged.location)


LONG = "a.jpg,A dog\n" * 100_000
PACKED = {
    "zip": lambda text: zipped({"captions.csv": text}),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xlsx": lambda text: workbook(one=[row.split(",") for row in text.split("\n")]),
    "parquet": lambda text: parquet([{"image": "a.png", "text": text}], compression="zstd"),
}


@pytest.mark.parametrize("kind", ["zip", "gzip", "parquet"])
def test_what_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archives, "ANY_ARCHIVE_BYTES", 10**6)
    with pytest.raises(
        UserError, match=r"bomb unpacks to more than the limit, which is 1 MB or 100"
    ):
        read(tmp_path, PACKED[kind](LONG), "bomb")


@pytest.mark.parametrize("kind", PACKED)
def test_a_packed_file_that_is_cut_off_is_refused_by_name(tmp_path, kind):
    whole = PACKED[kind](TABLE)
    assert kind == "parquet" or by_file(read(tmp_path, whole, "whole")) == BY_FILE
    with pytest.raises(UserError, match=re.escape(f"{tmp_path}/cut is cut off or damaged")):
        read(tmp_path, whole[:-9], "cut")


def test_packed_pictures_give_the_shards_of_plain_ones(paracap, tmp_path):
    files = {"000001.png": RED, "000002.png": BLUE, "000003.png": GREEN}
    rows = [
        {"image": {"bytes": content, "path": n}, "text": "A box"} for n, content in files.items()
    ]
    fill(tmp_path, {"1.parquet": parquet(rows), "1.zip": zipped(files)})
    table = save(tmp_path / "ids.csv", "image_id,caption\n1,A box\n2,A box\n3,A box\n")

    def features(out, *inputs):
        done = paracap("shards", *inputs, "--extractor", "scenes", "--out", tmp_path / out)
        assert done.status == 0, done.err
        splits = map((data := Dataset(tmp_path / out)).split, data.manifest.splits)
        samples = (one for split in splits for one in split.stored(range(len(split)), True))
        return {one.file: one.regions.features.tobytes() for one in samples}

    plain = features("plain", table, "--images", fill(tmp_path / "photos", files))
    assert plain.keys() == files.keys()
    assert features("zip", table, "--images", tmp_path / "1.zip") == plain
    assert features("parquet", tmp_path / "1.parquet") == plain
