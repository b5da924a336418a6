import json
import os
import shutil
import tarfile
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import webdataset

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.shard_file import write_shard
from paracap.data_shards.load.dataset import OPEN_SHARDS, Dataset
from tests.support import random_samples


@pytest.fixture
def data(small_data, tmp_path):
    return shutil.copytree(small_data, tmp_path / "data")


def test_webdataset_reads_the_same_samples(small_data):
    tars = sorted(str(path) for path in small_data.glob("train-*.tar"))
    theirs = list(webdataset.WebDataset(tars, shardshuffle=False).decode())
    ours = list(Dataset(small_data).split("train").stored(range(43), True))
    for sample, members in zip(ours, theirs, strict=True):
        assert (sample.id, sample.captions) == (members["json"]["id"], members["json"]["captions"])
        assert members["features.npy"].dtype == np.float16
        np.testing.assert_array_equal(sample.regions.features, members["features.npy"])
        np.testing.assert_array_equal(sample.regions.boxes, members["boxes.npy"])


def test_ranges_cut_across_shards(small_data):
    dataset = Dataset(small_data)
    everything = [sample.id for sample in dataset.split("train").texts()]
    part = dataset.split("train", start=10, stop=35, captions=1)
    assert [sample.id for sample in part.texts()] == everything[10:35]
    shuffled = part.shuffled(0, 0, range(25), False)
    assert sorted(sample.id for sample in shuffled) == sorted(everything[10:35])
    assert {len(sample.captions) for sample in shuffled} == {1}


def test_a_flipped_byte_is_found_but_text_never_reads_features(data):
    with tarfile.open(data / "val-000000.tar") as tar:
        offset = tar.getmember("val-000000-000002.features.npy").offset_data
    with (data / "val-000000.tar").open("r+b") as stream:
        stream.seek(offset + 200)
        stream.write(b"\x01\x02\x03")
    split = Dataset(data).split("val")
    assert len(list(split.texts())) == 5
    with pytest.raises(UserError, match=r"val-000000\.tar is damaged at byte .*sample 2"):
        list(split.stored(range(5), True))


def test_a_cut_off_tar_is_named(data):
    os.truncate(data / "train-000001.tar", 1000)
    with pytest.raises(UserError, match=r"train-000001\.tar is cut off: 1,000 bytes.*rebuilds it"):
        Dataset(data).check_files(["train"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "format version 2.*Upgrade"),
        ('"val-000000.tar"', '"../val-000000.tar"', "outside its folder"),
        ('"complete": true', '"complete": false', "unfinished"),
        ('"splits"', '"spilts"', "damaged"),
        ("}", "", "damaged"),
    ],
)
def test_a_bad_manifest_is_refused(data, old, new, message):
    (data / "manifest.json").write_text((data / "manifest.json").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        Dataset(data)


@pytest.mark.slow
def test_memory_and_open_files_do_not_grow_with_the_shards(tmp_path):
    samples = random_samples((5,) * 200)
    first = write_shard(tmp_path, "first", samples)
    index = json.loads((tmp_path / first.index).read_text())

    def held_after_reading_from_all(count):
        shards = [replace(first, index=f"{number}.json") for number in range(count)]
        for shard in shards:
            index["shard"]["index"] = shard.index
            (tmp_path / shard.index).write_text(json.dumps(index))
        Manifest({}, "", 200, True, {"train": shards}).save(tmp_path)
        tracemalloc.start()
        split = Dataset(tmp_path).split("train")
        assert sum(1 for _ in split.stored(range(0, len(split), 200), True)) == count
        held, files = tracemalloc.get_traced_memory()[0], len(os.listdir("/dev/fd"))
        tracemalloc.stop()
        return held, files

    (few, few_files), (many, many_files) = map(
        held_after_reading_from_all, (OPEN_SHARDS, 5 * OPEN_SHARDS)
    )
    assert many_files <= few_files
    # Only a shard's line in the manifest stays. Its offsets alone would be 14,400 bytes.
    assert (many - few) / (4 * OPEN_SHARDS) < 1000
