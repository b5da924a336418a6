import errno
import json
import os
import shutil
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fsspec
import numpy as np
import pytest
from mlflow import MlflowClient, get_tracking_uri

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.records import Regions
from paracap.data_shards.format.shard_file import write_shard
from paracap.data_shards.load import client, remote
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.data_shards.load.test_cache import disk_use
from tests.file_server import serving
from tests.support import random_samples, snapshot, tiny_recipe

TAR = "train-000001.tar"
FAULTS = ["drop", "cut", "cut quietly", "flip", 429, 500, 503]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PARACAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("PARACAP_CACHE_GB", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


def write_data(folder, stems=("train-000000", TAR[:-4], "train-000002"), pictured=True):
    """Pictured samples are too large to be fetched by the block."""
    chance, shards = np.random.default_rng(0), []
    for seed, stem in enumerate(stems):
        samples = random_samples((2,) * 8, seed)
        for number, sample in enumerate(samples):
            features = chance.random((4, 2048)).astype(np.float16)
            regions = Regions(features, chance.random((4, 4), np.float32)) if pictured else None
            samples[number] = replace(sample, regions=regions)
        shards.append(write_shard(folder, stem, samples))
    Manifest({}, "", 8, True, {"train": shards}).save(folder)
    return folder


@pytest.fixture
def server(tmp_path):
    with serving(write_data(tmp_path / "data")) as started:
        yield started


def contents(samples):
    return [
        (s.id, s.captions, s.regions and (s.regions.features.tobytes(), s.regions.boxes.tobytes()))
        for s in samples
    ]


def epoch(place, check=True):
    dataset = Dataset(place)
    dataset.check_files(["train"] if check else [])
    split = dataset.split("train")
    return contents(split.shuffled(0, 0, range(len(split)), True))


def tar_requests(server, place):
    """Of an epoch, which must equal the local one."""
    server.requests.clear()
    assert epoch(place, check=False) == epoch(server.folder)
    return sum(file.endswith(".tar") for file in server.requests)


def test_a_sample_is_fetched_once_and_then_cached(server):
    assert [tar_requests(server, server.url + end) for end in ("", "/")] == [24, 0]


def test_text_work_and_a_rank_fetch_only_what_they_need(server):
    split = Dataset(server.url).split("train")
    assert contents(split.texts()) == contents(Dataset(server.folder).split("train").texts())
    assert sum(server.sent) < 16_384  # One sample's features.
    server.sent.clear()
    split.shuffled(0, 0, range(3), True)
    assert [size // 16_384 for size in server.sent] == [1, 1, 1]


def test_text_shards_are_fetched_by_the_block_if_the_cache_can_keep_it(server, monkeypatch, cache):
    write_data(server.folder, pictured=False)
    assert tar_requests(server, server.url) == 3
    shutil.rmtree(cache)
    monkeypatch.setattr(remote, "BLOCK", 4000)  # Now samples lie across the blocks' ends.
    assert 3 < tar_requests(server, server.url) < 24
    shutil.rmtree(cache)
    monkeypatch.setenv("PARACAP_CACHE_GB", "0")
    assert tar_requests(server, server.url) == 24
    assert not cache.exists()


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_request_is_made_again(server, fault, ranges):
    server.ranges = ranges
    server.fault = lambda file, count: fault if count in (1, 2, 4, 7) else None
    assert epoch(server.url) == epoch(server.folder)
    assert len(server.faults) >= 14


def test_a_silent_server_is_asked_again(server, monkeypatch, caplog):
    monkeypatch.setattr(client, "SILENT_SECONDS", 0.3)
    monkeypatch.setattr(client, "WARN_SECONDS", 0.2)
    server.fault = lambda file, count: "silence" if (file, count) == (TAR, 1) else None
    assert epoch(server.url, check=False) == epoch(server.folder)
    assert f"{TAR} (FSTimeoutError). Trying again" in caplog.text


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("fault", "message", "insists"),
    [
        ("drop", r"Cannot fetch .*001\.tar \(\w+Error\).*same command again", True),
        (503, r"Cannot fetch .*001\.tar \(status 503\)", True),
        (403, r"Cannot fetch .*001\.tar \(status 403\).*credentials", False),
        (404, r"http://127.*/my data/train-000001\.tar is missing", False),
    ],
)
def test_a_lasting_failure_is_named(server, monkeypatch, fault, message, insists, check):
    monkeypatch.setattr(client, "RETRY_SECONDS", 0.2 if insists else 1000)
    server.fault = lambda file, count: fault if file == TAR else None
    with pytest.raises(UserError, match=message):
        epoch(server.url, check)


def test_a_failure_ends_the_other_threads_retries(server):
    dataset = Dataset(server.url)
    # A missing shard makes the loader look whether the manifest has been updated.
    faults = {"train-000000.tar": 404, "manifest.json": None}
    server.fault = lambda file, count: faults.get(file, 503)
    with pytest.raises(UserError, match="is missing"):
        dataset.check_files(["train"])
    dataset.storage._pool.shutdown()  # As Python's exit does.
    assert server.requests.count(TAR) < 20  # It is 60 after all retries.


def test_a_wrong_folder_is_named_by_its_url(server):
    with pytest.raises(UserError, match=f"^{server.url}/other/manifest.json is missing"):
        Dataset(server.url + "/other")
    with pytest.raises(UserError, match=f"^{server.url} has no split 'trian'"):
        Dataset(server.url).split("trian")


def flip(path):
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (flip, r"001\.tar is damaged at byte .*sample 0"),
        (lambda tar: os.truncate(tar, 1000), r"001\.tar is cut off: 1,000 bytes"),
        (lambda tar: tar.write_bytes(b"new" + tar.read_bytes()), r"001\.tar is changed"),
        (lambda tar: write_shard(tar.parent, tar.stem, random_samples()), "of another shard"),
        (lambda tar: os.truncate(tar.with_suffix(".index.json"), 99), r"index\.json is damaged"),
        (lambda tar: replace_text(tar.with_suffix(".index.json"), "[[[", "[[[9999"), "outside"),
    ],
)
def test_a_harmed_shard_is_named_and_reads_again_once_mended(server, harm, message, ranges):
    server.ranges = ranges
    harm(server.folder / TAR)
    for place in (server.url, server.folder):
        with pytest.raises(UserError, match=f"^{place}/.*{message}"):
            epoch(place, check=False)
    write_data(server.folder)
    assert epoch(server.url) == epoch(server.folder)


def test_new_data_at_the_same_url_never_comes_from_the_cache(server):
    epoch(server.url)
    write_data(server.folder, (TAR[:-4], "train-000002", "train-000000"))
    assert tar_requests(server, server.url) == 24


def test_damage_in_the_cache_is_mended(server, cache):
    epoch(server.url)
    flip(min(cache.iterdir()))
    assert [tar_requests(server, server.url) for _ in range(2)] == [1, 0]


def test_without_ranges_a_tar_is_fetched_once_or_refused(server, monkeypatch, cache, caplog):
    server.ranges = False
    assert tar_requests(server, server.url) == 3
    assert not caplog.text
    shutil.rmtree(cache)
    monkeypatch.setenv("PARACAP_CACHE_GB", "0.0004")
    epoch(server.url)
    caplog.clear()  # Each reader warns once.
    assert tar_requests(server, server.url) > 0
    assert caplog.text.count("does not serve byte ranges") == 1
    monkeypatch.setenv("PARACAP_CACHE_GB", "0.0001")
    with pytest.raises(UserError, match=r"byte ranges.*cannot hold one.*PARACAP_CACHE_GB"):
        epoch(server.url)


def test_readers_in_many_threads_share_a_cache_smaller_than_the_data(server, monkeypatch, cache):
    monkeypatch.setenv("PARACAP_CACHE_GB", "0.0002")
    splits = [Dataset(server.url).split("train") for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        epochs = list(pool.map(lambda split: split.shuffled(0, 0, range(24), True), splits * 3))
    assert list(map(contents, epochs)) == [epoch(server.folder)] * 6
    shutil.rmtree(cache)  # As a cluster's clean-up may.
    assert contents(splits[0].shuffled(0, 0, range(24), True)) == epoch(server.folder)
    assert 0 < disk_use(cache) <= 200_000


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_cache_warns_once_and_is_still_read(server, monkeypatch, caplog, code):
    Dataset(server.url).split("train").shuffled(0, 0, range(4), True)
    real_open = os.open

    def failing_open(path, *others, **named):  # Permissions would not stop root.
        if str(path).endswith(".cached"):
            raise OSError(code, os.strerror(code))
        return real_open(path, *others, **named)

    monkeypatch.setattr(os, "open", failing_open)
    assert tar_requests(server, server.url) == 20
    assert caplog.text.count(f"({os.strerror(code)})") == 1


def test_a_cache_that_cannot_be_made_only_warns(server, cache, caplog):
    cache.write_text("a file")
    assert tar_requests(server, server.url) == 24
    assert "Set PARACAP_CACHE" in caplog.text


@pytest.fixture
def store(server):
    memory = fsspec.filesystem("memory")
    yield lambda: memory.pipe(
        {f"/bucket/{path.name}": path.read_bytes() for path in server.folder.iterdir()}
    )
    memory.rm("/bucket", recursive=True)


def test_another_store_and_a_file_url_give_the_same(server, store):
    store()
    assert epoch("memory://bucket") == epoch(server.folder.as_uri()) == epoch(server.folder)
    fsspec.filesystem("memory").rm(f"/bucket/{TAR}")
    with pytest.raises(UserError, match=f"memory://bucket/{TAR} is missing"):
        epoch("memory://bucket")


def test_a_redirect_to_a_signed_url_keeps_its_signature(server):
    server.signature = server.query = "Credential=key%2F2024%2Fs3&Date=12%3A00&Signature=a%7Eb%3D"
    assert epoch(server.url) == epoch(server.folder)


def test_a_driver_with_buffered_files_fetches_only_the_samples(server, monkeypatch):
    """The hub's driver is of this kind."""
    fetched = []

    class File(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            content = (server.folder / self.path.rpartition("/")[2]).read_bytes()[start:end]
            fetched.append(len(content) * self.path.endswith(".tar"))
            return content

    class Store(fsspec.AbstractFileSystem):
        def info(self, path, **options):
            return {"size": (server.folder / path.rpartition("/")[2]).stat().st_size}

        def _open(self, path, **options):
            return File(self, path, **options)

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "buffered", Store)
    assert epoch("buffered://bucket") == epoch(server.folder)
    assert sum(fetched) < sum(path.stat().st_size for path in server.folder.glob("*.tar"))


def test_odd_names_are_only_names(server, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(server.folder)
    write_data(server.folder, ["pipe:touch ran; $(touch ran) `touch ran`", "*{0,1}?a#b%2F::é"])
    store()
    assert epoch(server.url) == epoch("memory://bucket") == epoch(server.folder)
    assert sorted(os.listdir(tmp_path)) == ["cache", "data"]


@pytest.mark.parametrize("key", ["file", "index", "sha256", "images", "bytes"])
@pytest.mark.parametrize("value", ["../out", "{tmp}/out", "..", "a\0\ud800", -1])
def test_a_manifest_leads_nowhere_else(server, tmp_path, monkeypatch, cache, key, value):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    for name in ("manifest.json", "train-000001.index.json"):
        document = json.loads((server.folder / name).read_text())
        shard = document.get("shard") or document["splits"]["train"][1]
        shard[key] = value.format(tmp=tmp_path) if isinstance(value, str) else value
        (server.folder / name).write_text(json.dumps(document))
    before = snapshot(tmp_path)
    for place in (server.url, server.folder):
        if key == "sha256" and isinstance(value, str):  # It only tells one shard from another.
            assert len(epoch(place)) == 24
        else:
            with pytest.raises(UserError, match=r"manifest\.json"):
                epoch(place)
    assert {path.parent for path in snapshot(tmp_path).keys() - before.keys()} <= {cache}


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://key:secret@bucket/data", "s3://bucket/data needs .* Run: pip install s3fs"),
        ("gs://bucket/data", "pip install gcsfs"),
        ("abfs://box@account/data?sig=secret", "abfs://box@account/data .*pip install adlfs"),
        ("htp://me:secret@{host}/data", "knows no 'htp'"),
        ("simplecache::http://me:secret@{host}/data", "without chains"),
        ("zip://data::http://me:secret@{host}/data", "without chains"),
        ("http://me:secret/secret@{host}/data", "write / as %2F"),
        ("http://me:secret@secret#secret@{host}/data", "write / as %2F"),
        ("http://me:secret@{host}/data?key=secret#secret", "status 403"),
        ("http://secret@{host}/data", "status 403"),
        ("http://me:secret@127.0.0.1:port/data?key=secret", "port/data/manifest.json"),
    ],
)
def test_a_bad_url_is_explained_without_its_secrets(server, monkeypatch, url, message):
    monkeypatch.setattr(client, "FIRST_RETRY_SECONDS", 0)
    for driver in ("s3fs", "gcsfs", "adlfs"):
        monkeypatch.setitem(sys.modules, driver, None)
    with pytest.raises(UserError, match=message) as raised:
        Dataset(url.format(host=f"127.0.0.1:{server.server_port}"))
    assert "secret" not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.slow
def test_training_and_evaluating_over_a_failing_server_equal_the_local_and_keep_no_secret(
    group, small_data, tmp_path, paracap, monkeypatch, caplog
):
    data = shutil.copytree(small_data, tmp_path / "data")
    for preview in sorted((data / "previews").iterdir())[::2]:
        preview.unlink()
    monkeypatch.setattr(remote, "SMALL_SAMPLE", 0)
    monkeypatch.setattr(client, "WARN_SECONDS", 0)
    caplog.set_level("INFO")
    with serving(data) as server:
        server.login, server.query, server.missing = "me:open/sesame", "key=sesame", 403
        server.fault = lambda file, count: {1: "drop", 3: "cut", 5: 503}.get(count % 8)
        url = server.url.replace("//", "//me:open%2Fsesame@") + "?key=sesame"
        places = {tmp_path / "local": data, tmp_path / "remote": url}
        reports = [
            train(tiny_recipe(), Inputs(place), out, "zero2", group)
            for out, place in places.items()
        ]
        shutil.rmtree(tmp_path / "cache")
        here, there = (
            paracap("evaluate", out, "--data", place, "--no-meteor", "--json")
            for out, place in places.items()
        )
        results = tmp_path / "remote/results-test.json"
        scores = paracap("score", results, url, "--no-meteor", "--json").json
        assert scores["CIDEr"] == here.json["CIDEr"]
        (tmp_path / "other.json").write_text('[{"image_id": "other", "caption": "a"}]')
        assert f"no caption in {server.url}, " in paracap("score", tmp_path / "other.json", url).err
    assert len(server.faults) > 30
    assert reports[0]["samples"] == reports[1]["samples"]
    assert here.json == there.json
    for pattern in ("model/model.safetensors", "results-test.json", "samples/*.jpg"):
        local, fetched = ([p.read_bytes() for p in sorted(out.glob(pattern))] for out in places)
        assert local == fetched != []

    run_id = json.loads((tmp_path / "remote/mlflow.json").read_text())["run_id"]
    tracked = MlflowClient(get_tracking_uri()).get_run(run_id)
    assert tracked.data.tags["data"] == server.url
    assert "Trying again" in caplog.text
    assert "sesame" not in f"{tracked} {reports} {caplog.text} {there}"
    assert not [path for path in snapshot(tmp_path) if b"sesame" in path.read_bytes()]
