"""However the work is divided or stopped, the folder ends up the same."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import psutil
import pytest

from paracap.data_shards.build.plan import Part, in_stored_order
from paracap.data_shards.build.processes import start_processes, visible_gpus
from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.blobs import BlobExtractor
from paracap.data_shards.readers import read_captions
from paracap.trainer.commands import main
from tests.backbones import save_backbone
from tests.data_shards.features.writing import records, write_hdf5
from tests.shard_workers import Dying, Telling
from tests.support import ROOT, contents, kill_family

MAIN = "import sys; from paracap.trainer.commands import main; sys.exit(main())"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Seven shards of four, with a missing and a damaged picture."""
    folder = tmp_path_factory.mktemp("pictures")
    write_scenes(folder, {"train": 20, "val": 3, "test": 2})
    (folder / "train/00003.png").unlink()
    os.truncate(folder / "train/00007.png", 200)
    return folder


def words(pictures, out, *flags, extractor="scenes"):
    inputs = [pictures / "captions.json", "--images", pictures, "--extractor", extractor]
    sizes = ["--shard-size", 4, "--max-left-out", 0.1]
    return [str(word) for word in ("shards", *inputs, *sizes, "--out", out, *flags)]


@pytest.fixture(scope="module")
def whole(pictures, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert main(words(pictures, out)) == 0
    return contents(out)


@pytest.mark.parametrize("order", [(2, 3, 1), (9, 8, 7, 6, 5, 4, 3, 1, 2)])
def test_the_last_part_finishes_the_same_folder(paracap, pictures, whole, tmp_path, order):
    for number in order[:-1]:
        part = f"{number}/{len(order)}"
        done = paracap(*words(pictures, tmp_path, "--part", part, "--json"))
        assert done.json == {"kind": "part", "part": part}
    assert "is unfinished" in paracap("inspect", tmp_path).err
    done = paracap(*words(pictures, tmp_path, "--part", f"{order[-1]}/{len(order)}", "--json"))
    assert (done.json["images"], done.json["left_out"]) == (23, {"picture": 2})
    assert contents(tmp_path) == whole


def test_parts_cover_each_shard_once_and_evenly():
    for shards in range(12):
        shares = [Part(number, 5).share(shards) for number in range(1, 6)]
        assert [shard for share in shares for shard in share] == list(range(shards))
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_faults_that_are_too_many_only_together_fail_the_last_part(paracap, tmp_path):
    write_scenes(tmp_path / "in", {"val": 8})
    images = in_stored_order(read_captions([tmp_path / "in/captions.json"]).images)
    for image in (images[0], images[-1]):  # One in each shard.
        os.truncate(tmp_path / "in" / image.file, 0)
    first, last = (
        paracap(*words(tmp_path / "in", tmp_path / "out", "--part", part, "--max-left-out", 0.2))
        for part in ("1/2", "2/2")
    )
    assert (first.status, last.status) == (0, 1)
    assert "2 of 8 pictures" in last.err


@pytest.mark.slow
def test_a_backbone_gives_the_same_bytes_in_parts(paracap, pictures, tmp_path):
    save_backbone("resnet", tmp_path / "net")
    for out, part in (("one", "1/1"), ("two", "2/2"), ("two", "1/2")):
        command = words(pictures, tmp_path / out, "--part", part, extractor=tmp_path / "net")
        assert paracap(*command).status == 0
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


@pytest.mark.slow
def test_processes_give_the_same_folder(paracap, pictures, tmp_path):
    path = write_hdf5(tmp_path / "x.h5", records(range(1, 25)))
    inputs = ["shards", pictures / "captions.json", "--features", path, "--shard-size", 4]
    for count in (1, 2):
        assert paracap(*inputs, "--out", tmp_path / str(count), "--processes", count).status == 0
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


@contextmanager
def stuck_at(stem, out, command):
    """The command, unable to go on when it comes to write `stem`. It is killed at the end."""
    os.mkfifo(pipe := out / f"{stem}.tar.partial")
    process = psutil.Popen([sys.executable, "-c", MAIN, *command], cwd=ROOT, stderr=subprocess.PIPE)
    family = []
    try:
        yield process
        family = process.children()
        process.kill()
        process.communicate(timeout=60)  # It returns when the last that shares the pipe has ended.
    finally:
        for member in [process, *family]:
            if member.is_running():
                kill_family(member)
    pipe.unlink()
    pipe.write_bytes(b"half a tar")


def wait_for(process, *paths):
    deadline = time.monotonic() + 300
    while not all(path.exists() for path in paths):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_after_a_kill_the_command_goes_on_and_no_worker_lives_on(
    paracap, pictures, whole, tmp_path
):
    paracap(*words(pictures, tmp_path, "--part", "1/7"))
    command = words(pictures, tmp_path, "--processes", 2)
    with stuck_at("train-000002", tmp_path, command) as process:
        # One worker has train-000000, 2 and 4, and the other the rest.
        wait_for(process, tmp_path / "train-000000.index.json", tmp_path / "val-000000.index.json")
        assert "in use by another" in paracap(*words(pictures, tmp_path, "--part", "2/2")).err
    made = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.tar")}
    assert "is unfinished" in paracap("inspect", tmp_path).err
    assert "5 of 7 shards" in paracap(*command[:-2]).err
    assert {path: path.stat().st_mtime_ns for path in made} == made
    assert contents(tmp_path) == whole


@pytest.mark.slow
def test_a_part_works_while_another_is_running(paracap, pictures, whole, tmp_path):
    paracap(*words(pictures, tmp_path, "--part", "1/7"))
    with stuck_at("train-000001", tmp_path, words(pictures, tmp_path, "--part", "1/2")) as process:
        wait_for(process, tmp_path / "train-000000.index.json")
        assert "Part 2/2 is done" in paracap(*words(pictures, tmp_path, "--part", "2/2")).out
    assert paracap(*words(pictures, tmp_path, "--part", "1/2")).status == 0
    assert contents(tmp_path) == whole


@pytest.mark.slow
def test_each_process_gets_one_of_the_visible_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-ab")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    with start_processes(Telling(tmp_path), 3, visible_gpus()):
        assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["3", "3", "GPU-ab"]


@pytest.mark.slow
def test_a_process_that_dies_is_reported():
    with pytest.raises(UserError, match="status -9"), start_processes(Dying(), 2, []):
        pass


def test_pictures_are_decoded_while_a_batch_is_extracted_but_only_a_few(pictures, tmp_path):
    class Waiting(BlobExtractor):
        batch, prepared, ahead = 2, threading.Semaphore(0), None

        def prepare(self, picture):
            self.prepared.release()
            return super().prepare(picture)

        def extract(self, prepared):
            if self.ahead is None:
                assert all(self.prepared.acquire(timeout=60) for _ in range(4))
                self.ahead = sum(self.prepared.acquire(timeout=0.01) for _ in range(19))
            return super().extract(prepared)

    extractor, captions = Waiting(), read_captions([pictures / "captions.json"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "2")
        write_shards(captions, pictures, lambda: extractor, tmp_path, ShardOptions(4, 0.1))
    assert extractor.ahead <= 3
