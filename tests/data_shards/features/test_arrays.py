"""Folders of npz and npy files, and HDF5."""

import os
import pickle
import re

import h5py
import numpy as np
import pytest
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import preview_path, read_manifest
from tests.data_shards.features.writing import (
    assert_stored,
    convert,
    records,
    write_hdf5,
    write_npy,
    write_npz,
)

IDS = [9, 25, 30, 34]
MADE = records(IDS)


@pytest.mark.parametrize("named", [["cocobu_att"], ["cocobu_box", "cocobu_att"], ["."]])
def test_boxes_come_from_a_second_folder_and_pooled_vectors_are_passed_over(tmp_path, named):
    (folder := tmp_path / "given/cocobu_att").mkdir(parents=True)
    for record in MADE:
        np.savez_compressed(folder / f"{record.id}.npz", feat=record.features)
    write_npy(folder.parent / "cocobu_box", {r.id: r.boxes for r in MADE})
    write_npy(folder.parent / "cocobu_fc", {r.id: r.features.mean(0) for r in MADE})
    samples, report = convert(tmp_path, IDS, *(folder.parent / name for name in named))
    assert_stored(samples, MADE, sized=False)
    assert not report


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_a_grid_becomes_its_cells_over_the_picture(tmp_path, order):
    grid = np.random.default_rng(0).normal(size=(2, 3, 128)).astype(np.float16)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 90)).save(tmp_path / "photo-1.jpg", exif=exif)
    folder = write_npy(tmp_path / "grids", dict.fromkeys((1, 2), grid.transpose(order)))
    samples, _ = convert(tmp_path, [1, 2], folder, pictures=tmp_path)
    np.testing.assert_array_equal(samples[1].regions.features[4], grid[1, 1])
    np.testing.assert_allclose(samples[1].regions.boxes[4], [30, 20, 60, 40])
    assert samples[1].size == (90, 40)
    assert Image.open(preview_path(tmp_path / "data", 1)).size == (90, 40)
    # Without its picture, an image has the same cells in shares.
    np.testing.assert_allclose(*(one.regions.unit_boxes(one.size) for one in samples.values()))


def test_a_picture_gives_its_size_unless_it_is_smaller_than_the_boxes(tmp_path, caplog):
    Image.new("RGB", (500, 450)).save(tmp_path / "photo-9.jpg")
    Image.new("RGB", (5, 4)).save(tmp_path / "photo-25.jpg")
    samples, _ = convert(tmp_path, IDS, write_hdf5(tmp_path / "x.h5", MADE), pictures=tmp_path)
    assert samples.pop(9).size == (500, 450)
    assert_stored(samples, MADE[1:], sized=False)
    assert "no size from --images" in caplog.text
    updated, _ = convert(tmp_path, IDS, tmp_path / "x.h5")
    assert_stored(updated, MADE, sized=False)


@pytest.mark.parametrize("shape", [(6,), (5, 6), (1, 5, 6)])
def test_features_without_boxes_say_so(tmp_path, shape):
    samples, _ = convert(tmp_path, [1], write_npy(tmp_path / "given", {1: np.ones(shape)}))
    assert samples[1].regions.features.shape == (np.prod(shape) // 6, 6)
    identity = read_manifest(tmp_path / "data").extractor
    assert identity == {"kind": "given", "name": "given", "feature_size": 6, "boxes": False}


class _Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_broken_files_are_listed_and_nothing_is_unpickled(tmp_path):
    folder = write_npz(tmp_path / "given", [*MADE, *records([1])])
    objects = np.array([_Marker(str(tmp_path / "unpickled"))])
    first = MADE[0]
    np.savez(folder / "9.npz", **np.load(folder / "9.npz"), info=objects)
    os.truncate(folder / "1.npz", 300)
    (folder / "2.npz").touch()
    np.savez(folder / "3.npz", x=objects)
    np.save(folder / "4.npy", objects)
    (folder / "5.npy").write_bytes(pickle.dumps(objects))
    np.savez(folder / "6.npz", other=first.features)
    np.savez(folder / "7.npz", x=first.features)
    with (folder / "8.npy").open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(stream, header)
    samples, report = convert(tmp_path, [*range(1, 9), *IDS], folder)
    assert_stored(samples, MADE)
    assert not (tmp_path / "unpickled").exists()
    reasons = ["cut short", "empty", "never unpickled", "never unpickled", "not npz"]
    for number, reason in enumerate([*reasons, "'other'", "no boxes", "the limit is"], 1):
        assert re.search(rf"given/{number}\.np[yz]: .*{reason}", report)


def test_hdf5_reads_only_numbers_that_it_holds_itself(tmp_path):
    path = write_hdf5(tmp_path / "coco_detections.bin", MADE)
    write_hdf5(tmp_path / "other.h5", records([1]))
    with h5py.File(path, "a") as file:
        file["1_features"] = h5py.ExternalLink(tmp_path / "other.h5", "1_features")
        file["2_features"] = "text"
        file.create_dataset("3_features", (10**6, 10**6), "f4", chunks=(8, 8))
    samples, report = convert(tmp_path, [1, 2, 3, *IDS], path)
    assert_stored(samples, MADE, sized=False)
    for number, reason in enumerate(["itself holds", "not hold numbers", "the limit is"], 1):
        assert re.search(f"{number}_features.*{reason}", report)


def test_hdf5_that_is_cut_off_or_laid_out_otherwise_is_refused(tmp_path):
    os.truncate(write_hdf5(tmp_path / "cut.h5", MADE), 3000)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["image_features_all"] = np.ones((4, 3, 6))
    for name, message in (("cut.h5", "cut off"), ("other.h5", "image_features_all")):
        with pytest.raises(UserError, match=f"{name} .*{message}"):
            convert(tmp_path, IDS, tmp_path / name)
