"""A run never mixes its data with a later version of it."""

import shutil

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.blobs import BlobExtractor
from paracap.data_shards.load import dataset
from paracap.trainer.training.data import own_shards
from paracap.trainer.training.data.feed import Feed
from paracap.trainer.training.records.run_folder import RunFolder
from tests.commands.photos import Photos
from tests.support import contents

pytestmark = pytest.mark.slow


@pytest.fixture
def photos(tmp_path):
    photos = Photos(tmp_path)
    photos.add(*range(20))
    return photos


@pytest.mark.parametrize("moment", ["set-up", "step"])
def test_a_run_stops_when_its_shards_are_updated(photos, paracap, run, monkeypatch, moment):
    paracap(*photos.words)
    owner, name = (RunFolder, "begin") if moment == "set-up" else (Feed, "get")
    original = getattr(owner, name)

    def updating(*arguments, **options):
        result = original(*arguments, **options)
        photos.caption(photos.one_in("train"), "Mended")
        assert paracap(*photos.words).status == 0
        return result

    monkeypatch.setattr(owner, name, updating)
    monkeypatch.setattr(dataset, "OPEN_SHARDS", 0)  # As when there are too many to keep open.
    with pytest.raises(UserError, match="was updated while this command was reading it"):
        run(data=photos.out)


def test_a_runs_own_shards_follow_the_captions_until_it_has_trained(
    photos, run, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(own_shards, "build_extractor", lambda *_: BlobExtractor())
    caplog.set_level("INFO", "paracap")
    with pytest.raises(UserError, match="paired_images"):
        run("data.paired_images=99", data=photos.folder)
    photos.add(20)
    folder = run(data=photos.folder)
    assert "1 added (20.png)" in caplog.text

    before = contents(folder.own_shards)
    photos.caption("7.png", "Mended")
    with pytest.raises(UserError, match=f"captions .7.png.*give --data {folder.own_shards}"):
        run(data=photos.folder)
    assert contents(folder.own_shards) == before
    shutil.rmtree(folder.model)
    assert run(data=folder.own_shards).model.exists()
