"""Any file of a format reads back as written. Any damage gives a message, never a traceback."""

import csv
import io
import re
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.features import lines
from tests.data_shards.features.writing import (
    assert_stored,
    cells,
    convert,
    records,
    write_hdf5,
    write_npz,
    write_tsv,
)

HEADER = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
NAMES = st.text('abé ,;|."', max_size=5).map("a{}z".format)
RECORDS = st.builds(
    records,
    st.lists(st.integers(0, 10**9) | NAMES, min_size=1, max_size=4, unique=True),
    st.lists(st.integers(1, 7), min_size=1, max_size=3),
    st.integers(1, 9),
    st.integers(0, 99),
)
few = settings(max_examples=20)


@pytest.mark.slow
@given(
    made=RECORDS,
    encoding=ENCODINGS,
    separator=st.sampled_from("\t,;|"),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\r\r\n"]),
    order=st.none() | st.permutations(range(6)),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.booleans(),
    wrapped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_tsv_reads_the_same_however_it_was_saved(
    made, encoding, separator, end, order, case, title, wrapped, quoting
):
    rows = [cells(record, wrapped) for record in made]
    if order:
        rows = [[row[column] for column in order] for row in [[*map(case, HEADER)], *rows]]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([["Features of May"], [""] * 6] * title + rows)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "x.tsv")).write_bytes(text.getvalue().encode(encoding))
        samples, report = convert(path.parent, [record.id for record in made], path)
    assert_stored(samples, made)
    assert not report


@given(st.text("a\n\r\u0a0d"), st.sampled_from([None, "utf-16-le", "utf-16-be"]), st.integers(1, 4))
def test_lines_and_their_numbers_do_not_depend_on_where_a_chunk_ends(text, wide, units):
    with tempfile.TemporaryDirectory() as folder, patch.object(lines, "CHUNK", 2 * units):
        (path := Path(folder, "x")).write_bytes(text.encode(wide or "utf-8"))
        file = lines.LineFile(path, wide)
        found = [(number, file.read(*span).decode()) for number, *span in file.spans()]
    assert found == [pair for pair in enumerate(re.split("\r\n|\r|\n", text), 1) if pair[1]]


@few
@given(
    made=RECORDS,
    key=st.sampled_from(["feat", "x", "z"]),
    save=st.sampled_from([np.savez, np.savez_compressed]),
    dtype=st.sampled_from(["<f2", "<f4", ">f4", "<f8"]),
    order=st.sampled_from("CF"),
)
def test_npz_files_read_back(made, key, save, dtype, order):
    for record in made:
        record.features = record.features.astype(dtype, order=order)
    with tempfile.TemporaryDirectory() as folder:
        path = write_npz(Path(folder, "given"), made, key, save)
        assert_stored(convert(path.parent, [record.id for record in made], path)[0], made)


@few
@given(RECORDS)
def test_hdf5_reads_back(made):
    with tempfile.TemporaryDirectory() as folder:
        path = write_hdf5(Path(folder, "x.h5"), made)
        samples, _ = convert(path.parent, [record.id for record in made], path)
    assert_stored(samples, made, sized=False)


@pytest.mark.parametrize("write", [write_tsv, write_npz, write_hdf5])
@few
@given(share=st.floats(0, 1), junk=st.none() | st.binary(min_size=1, max_size=8))
def test_after_any_damage_each_image_is_stored_or_listed(write, share, junk):
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "given"), records([1, 2, 3]))
        file = path / "2.npz" if path.is_dir() else path
        content = file.read_bytes()
        at = int(share * len(content))
        file.write_bytes(content[:at] + (junk + content[at + len(junk) :] if junk else b""))
        try:
            samples, report = convert(path.parent, [1, 2, 3], path)
        except UserError as error:
            assert "given" in str(error) or "names such as" in str(error)
            return
    for number in (1, 2, 3):
        assert (number in samples) != (f"photo-{number}.jpg" in report)
    for sample in samples.values():
        assert np.isfinite(sample.regions.features).all()
