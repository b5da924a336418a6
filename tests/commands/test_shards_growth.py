"""The same `shards` command on changed input updates its folder."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from PIL import Image

from paracap.data_shards.build.making import OneProcess
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.blobs import BlobExtractor
from paracap.data_shards.format.manifest import preview_path
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.commands import main
from tests.commands.photos import Photos
from tests.file_server import serving
from tests.support import ROOT, contents, stored_samples

# The command, killed just before it renames or deletes a file whose name ends in a given way.
KILLED = """
import os, signal, sys
from paracap.trainer.commands import main

def kill(event, arguments):
    if event == sys.argv[1] and str(arguments[0]).endswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill)
main(sys.argv[3:])
"""


@pytest.fixture(scope="module")
def first_build(tmp_path_factory):
    photos = Photos(folder := tmp_path_factory.mktemp("growth"))
    photos.add(*range(20))
    assert main(photos.words) == 0
    return folder


@pytest.fixture
def photos(first_build, tmp_path):
    return Photos(shutil.copytree(first_build, tmp_path / "copy"))


@pytest.fixture
def extracted(monkeypatch):
    """A list that gains an entry for each picture that the extractor sees."""
    seen, prepare = [], BlobExtractor.prepare
    monkeypatch.setattr(BlobExtractor, "prepare", lambda *both: seen.append(1) or prepare(*both))
    return seen


@pytest.fixture
def update(paracap, photos):
    """Run the command, and return the kinds of change that it has counted."""

    def run(*flags):
        changes = paracap(*photos.words, *flags, "--json").json["changes"]
        return {kind: count for kind, count in changes.items() if count}

    return run


def test_a_mended_caption_rewrites_one_shard_and_extracts_nothing(paracap, photos, extracted):
    before, files = stored_samples(photos.out), contents(photos.out)
    fingerprint = Dataset(photos.out).manifest.fingerprint
    photos.caption("7.png", "Mended")
    assert "1 with changed captions (7.png)" in paracap(*photos.words).err
    split, key, size, _, arrays = before["7.png"]
    assert stored_samples(photos.out) == before | {"7.png": (split, key, size, ["Mended"], arrays)}
    gone = {path.suffix for path in files.keys() - contents(photos.out).keys()}
    assert (gone, len(contents(photos.out)), extracted) == ({".tar", ".json"}, len(files), [])
    assert paracap("inspect", photos.out, "--verify", "--json").json["verified"]
    photos.caption("7.png", "Scene 7")  # A stopped run can resume once the change is undone.
    paracap(*photos.words)
    assert Dataset(photos.out).manifest.fingerprint == fingerprint


def test_only_new_pictures_are_extracted_and_none_changes_its_split(
    paracap, photos, update, extracted, tmp_path
):
    before = photos.splits()
    photos.add(*range(20, 60))
    (photos.folder / "59.png").write_bytes(b"<html>")
    assert update() == {"added": 39, "extracted": 39}
    assert len(extracted) == 39
    assert photos.splits().items() >= before.items()
    assert "59.png" in (photos.out / "left_out.jsonl").read_text()
    assert {shard.images for shard in Dataset(photos.out).shards_of("train")[:-1]} == {8}
    files = contents(photos.out)
    assert (update(), contents(photos.out)) == ({}, files)

    paracap(*photos.words[:-1], tmp_path / "clean")
    grown, clean = stored_samples(photos.out), stored_samples(tmp_path / "clean")
    assert {f: one[1:] for f, one in grown.items()} == {f: one[1:] for f, one in clean.items()}
    assert any(clean[file][0] != split for file, split in before.items())  # So the test can fail.


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_a_copy_a_new_name_and_a_return_all_keep_the_split(photos, update, split, extracted):
    photos.add(*range(20, 24))
    update()
    extracted.clear()
    names = [name := photos.one_in(split), *(f"copy {number}.png" for number in range(30))]
    for other in names[1:]:
        photos.copy(name, other)
    assert update() == {"added": 30}
    assert ({photos.splits()[one] for one in names}, extracted) == ({split}, [])
    photos.copy(name, "moved.png")
    photos.remove(name)
    assert update() == {"renamed": 1, "recaptioned": 1}
    content = (photos.folder / "moved.png").read_bytes()
    photos.remove("moved.png", *names[1:])
    assert update("--allow-removal") == {"removed": 31}
    (photos.folder / "back.png").write_bytes(content)
    photos.caption("back.png", "It is back")
    update()
    assert photos.splits()["back.png"] == split


def test_a_changed_picture_gets_new_features_and_a_new_preview(photos, update):
    name, before = photos.one_in("val"), stored_samples(photos.out)
    Image.new("RGB", (30, 20), "white").save(photos.folder / name)
    photos.remove(gone := photos.one_in("test"))
    assert update() == {"replaced": 1, "removed": 1, "extracted": 1}
    assert stored_samples(photos.out)[name][:3] == ("val", name, (30, 20))
    assert stored_samples(photos.out)[name][4] != before[name][4]
    assert Image.open(preview_path(photos.out, name)).size == (30, 20)
    assert not preview_path(photos.out, gone).exists()


def test_an_update_that_looks_like_a_mishap_changes_nothing(paracap, photos, update):
    files = contents(photos.out)
    os.truncate(photos.folder / (name := photos.one_in("train")), 50)
    refused = paracap(*photos.words, "--max-left-out", 0.5)
    assert f"now missing or damaged, such as {name}" in refused.err
    photos.remove(*photos.splits())
    photos.add(20, 21, 22)
    assert "lacks 20 of the 20 images" in paracap(*photos.words).err
    assert contents(photos.out) == files
    assert update("--allow-removal") == {"added": 3, "removed": 20, "extracted": 3}


def test_parts_and_one_process_make_the_same_update(paracap, photos, first_build, tmp_path):
    before = stored_samples(photos.out)
    photos.add(*range(20, 40))
    photos.caption("7.png", "Mended")
    paracap(*photos.words[:-1], shutil.copytree(photos.out, tmp_path / "whole"))
    for part in ("3/3", "1/3"):
        assert f"Part {part} is done" in paracap(*photos.words, "--part", part).out
        assert stored_samples(photos.out) == before
    assert paracap(*photos.words, "--part", "2/3", "--json").json["images"] == 40
    assert contents(photos.out) == contents(tmp_path / "whole")


@pytest.mark.parametrize(("moment", "other"), [("__init__", "1/1"), ("make", "2/2")])
def test_a_part_that_another_process_overtakes_ends_well(
    paracap, photos, monkeypatch, moment, other
):
    photos.add(*range(20, 30))
    original = getattr(OneProcess, moment)

    def overtaken(*arguments):
        original(*arguments)
        monkeypatch.undo()
        assert main([*photos.words, "--part", other]) == 0
        assert len(stored_samples(photos.out)) == 30

    monkeypatch.setattr(OneProcess, moment, overtaken)
    assert paracap(*photos.words, "--part", "1/2", "--json").json["images"] == 30
    assert len(stored_samples(photos.out)) == 30


def test_an_unfinished_first_build_keeps_its_work_when_the_captions_change(
    paracap, photos, extracted
):
    shutil.rmtree(photos.out)
    paracap(*photos.words, "--part", "1/2")
    photos.add(20)
    assert paracap(*photos.words, "--json").json["images"] == len(extracted) == 21


@pytest.mark.parametrize("lost", ["tar", "index.json"])
def test_a_damaged_shard_of_grown_data_is_made_again(photos, update, lost):
    photos.add(20, 21)
    update()
    files = contents(photos.out)
    (photos.out / f"{Dataset(photos.out).shards_of('train')[-1].stem}.{lost}").unlink()
    assert update().keys() == {"extracted"}
    assert contents(photos.out) == files


@pytest.mark.slow
@pytest.mark.parametrize(
    ("event", "name", "is_new"),
    [("os.rename", "manifest.json.partial", False), ("os.remove", "train-000002.index.json", True)],
)
def test_a_kill_leaves_the_old_data_or_the_new(
    paracap, photos, tmp_path, extracted, event, name, is_new
):
    photos.add(20, 21)
    photos.caption("7.png", "Mended")
    old, whole = stored_samples(photos.out), shutil.copytree(photos.out, tmp_path / "whole")
    paracap(*photos.words[:-1], whole)
    command = [sys.executable, "-c", KILLED, event, name, *photos.words]
    assert subprocess.run(command, cwd=ROOT, timeout=300).returncode == -signal.SIGKILL
    assert stored_samples(photos.out) == (stored_samples(whole) if is_new else old)
    assert paracap("inspect", photos.out, "--verify").status == 0
    extracted.clear()
    assert paracap(*photos.words).status == 0
    assert (contents(photos.out), extracted) == (contents(whole), [])


def test_a_reader_gets_the_old_samples_or_an_error_that_names_the_update(
    photos, update, tmp_path, monkeypatch
):
    monkeypatch.setenv("PARACAP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(photos.out) as server:
        begun, *late = (Dataset(one).split("train") for one in (photos.out, photos.out, server.url))
        old = list(begun.texts())
        photos.caption(old[0].file, "Mended")
        update()
        assert list(begun.texts()) == old
        for split in late:
            with pytest.raises(UserError, match="was updated while this command was reading it"):
                list(split.texts())


def test_pictures_that_gain_captions_leave_the_uncaptioned_split(paracap, photos, tmp_path):
    rows = "".join(f"{number}.png,Scene {number}\n" for number in range(19))
    (tmp_path / "some.csv").write_text(f"image,caption\n{rows}")
    (tmp_path / "later.json").write_text('{"images": [{"id": 19, "file_name": "19.png"}]}')
    flags = ["--images", photos.folder, "--extractor", "scenes", "--out", tmp_path / "out"]
    paracap("shards", tmp_path / "some.csv", tmp_path / "later.json", *flags)
    assert stored_samples(tmp_path / "out")["19.png"][0] == "uncaptioned"
    (tmp_path / "some.csv").write_text(f"image,caption\n{rows}19.png,At last\n")
    done = paracap("shards", tmp_path / "some.csv", *flags, "--json").json
    assert (done["changes"]["moved"], done["changes"]["extracted"]) == (1, 0)
    assert done["splits"].keys() == {"train", "val", "test"}
