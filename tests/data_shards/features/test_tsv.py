import gzip
import importlib
import pickle
import re
import tracemalloc
import zipfile

import numpy as np
import pytest

from paracap.data_shards.build.writer import ShardOptions, write_feature_shards
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.features import scan_features, tsv
from paracap.data_shards.format.records import CaptionedImage, CaptionSet
from tests.data_shards.features.writing import (
    Record,
    assert_stored,
    cells,
    convert,
    records,
    write_tsv,
)

IDS = [9, 25, 30, 34]


def test_rows_of_real_size_exceed_the_csv_limit_and_are_read(tmp_path):
    made = records(IDS, counts=(36, 10, 100), width=2048)
    samples, report = convert(tmp_path, IDS, write_tsv(tmp_path / "features.dat", made))
    assert_stored(samples, made)
    assert not report


def test_lxmert_has_the_height_first_and_file_names_for_ids(tmp_path):
    made = records(IDS)
    path = write_tsv(tmp_path / "train2014_obj36.tsv", made, lxmert=True, wrapped=True)
    assert_stored(convert(tmp_path, IDS, path)[0], made)


@pytest.mark.parametrize("named", [["x.tsv"], ["."], ["x.tsv.0", "x.tsv.1", "x.tsv.10"]])
def test_parts_are_named_singly_by_their_folder_or_by_their_stem(tmp_path, named):
    made = records(IDS)
    (folder := tmp_path / "parts").mkdir()
    for number, part in ((0, made[:2]), (1, made[2:3]), (10, made[3:])):
        write_tsv(folder / f"x.tsv.{number}", part)
    assert_stored(convert(tmp_path, IDS, *(folder / name for name in named))[0], made)


def test_a_broken_row_that_comes_again_whole_is_listed_and_costs_no_image(tmp_path):
    made = records(IDS)
    whole = ["\t".join(cells(record)) for record in made]
    # The third is cut where base64 and the count of boxes still fit. The fourth ran into the next.
    lines = [whole[0][:9], whole[0][:-3], whole[1][:-16], whole[2][:-30] + whole[3], *whole]
    (tmp_path / "x.tsv").write_text("\n".join([*lines, whole[0]]))
    samples, report = convert(tmp_path, IDS, tmp_path / "x.tsv")
    assert_stored(samples, made)
    assert sorted(re.findall(r'"row", "place": "[^"]*x.tsv, line (\d+)', report)) == [*"1234"]
    with pytest.raises(UserError, match=r"x\.tsv, line \d: .*\n.*--strict"):
        convert(tmp_path / "strict", IDS, tmp_path / "x.tsv", max_left_out=0)
    write_tsv(tmp_path / "x.tsv", made)
    assert not convert(tmp_path, IDS, tmp_path / "x.tsv", max_left_out=0)[1]


def test_a_second_row_with_other_values_is_listed(tmp_path):
    made = records(IDS)
    path = write_tsv(tmp_path / "x.tsv", made + records(IDS[:1], seed=1))
    samples, report = convert(tmp_path, IDS, path)
    assert_stored(samples, made)
    assert re.search("line 5.*differs from .*line 1", report)


def test_numbers_may_be_spelt_as_data_frames_do_but_never_rounded(tmp_path):
    made = records([9, 1030, 123000])
    rows = [cells(record) for record in made]
    rows[0][:3], rows[1][:3] = ["9.0", "640.00", "480,0"], ["1.030E+03", "6.40E+02", "4.800e+02"]
    rows[2][0] = "1.23E+05"
    (tmp_path / "x.tsv").write_text("\n".join(map("\t".join, rows)))
    assert_stored(convert(tmp_path, [9, 1030, 123000], tmp_path / "x.tsv")[0], made[:2])


BOX = np.array([[0, 0, 5, 5]], np.float32)


@pytest.mark.parametrize(
    ("features", "boxes", "size", "reason"),
    [
        (np.full((1, 6), np.nan), BOX, (9, 9), "not all finite"),
        (np.full((1, 6), -7e4), BOX, (9, 9), "too large for fp16"),
        (np.ones((1, 7)), BOX, (9, 9), "7 values, and most have 6"),
        (np.ones((0, 6)), BOX[:0], (9, 9), "no boxes"),
        (np.ones((4097, 6)), BOX.repeat(4097, 0), (9, 9), "the limit is 4,096"),
        (np.ones((1, 6)), BOX[:, ::-1], (9, 9), "ends before it starts"),
        (np.ones((1, 6)), BOX + np.inf, (9, 9), "boxes are not all finite"),
        (np.ones((1, 6)), BOX.astype(np.float64), (9, 9), "boxes are 1 x 8"),
        (np.ones((1, 6)), BOX, (0, 9), "no picture's size"),
        (np.ones((1, 6)), BOX, ("1.000", 9), "no whole number"),
    ],
)
def test_an_image_without_a_good_row_is_left_out(tmp_path, features, boxes, size, reason):
    made = records(IDS)
    bad = Record(1, features.astype(np.float32), boxes, size)
    samples, report = convert(tmp_path, [1, 2, *IDS], write_tsv(tmp_path / "x.tsv", [bad, *made]))
    assert_stored(samples, made)
    assert re.search(f"photo-1.jpg.*line 1: .*{reason}", report)
    assert re.search("photo-2.jpg.*no row for id 2", report)


def test_an_endless_line_is_left_out_unread(tmp_path, monkeypatch):
    monkeypatch.setattr(tsv, "MOST_ROW_BYTES", 1000)
    path = write_tsv(tmp_path / "x.tsv", records([1], width=500) + records(IDS))
    (fault,) = scan_features([path]).faults
    assert (fault.place, fault.reason) == (f"{path}, line 1", "it is longer than 1,000 bytes")


@pytest.mark.slow
def test_memory_does_not_follow_the_size_of_the_file(tmp_path):
    importlib.import_module("webdataset")  # Its import must not count.

    def peak(rows):
        path = write_tsv(tmp_path / f"{rows}.tsv", records(range(rows), (10,), 2048))
        captions = CaptionSet([CaptionedImage(n, f"{n}.jpg", ["a"], "val") for n in range(rows)])
        tracemalloc.start()
        manifest = write_feature_shards(captions, [path], tmp_path / str(rows), ShardOptions())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert manifest.splits["val"][0].images == rows
        return most, path.stat().st_size

    (small, _), (large, size) = peak(30), peak(300)
    assert large - small < size / 10


def test_other_files_are_refused_by_what_they_are(tmp_path):
    content = write_tsv(tmp_path / "x.tsv", records(IDS)).read_bytes()
    for name, member in (("packed", "x.tsv"), ("torch", "archive/data.pkl")):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(member, content)
    for name, other in (
        ("gz", gzip.compress(content)),
        ("pkl", pickle.dumps({})),
        ("txt", b"a\tb"),
    ):
        (tmp_path / name).write_bytes(other)
    (tmp_path / "folder").mkdir()
    for name, message in {
        "packed": "a zip file. Unpack it",
        "torch": "never loads",
        "pkl": "never loads",
        "gz": "gunzip",
        "txt": "not a feature file",
        "folder": "holds no features",
        "absent": "is missing",
    }.items():
        with pytest.raises(UserError, match=f"{name} .*{message}"):
            scan_features([tmp_path / name])
    with pytest.raises(UserError, match="is not HDF5"):
        scan_features([tmp_path / "x.tsv"], "hdf5")
