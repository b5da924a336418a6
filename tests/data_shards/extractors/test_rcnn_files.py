"""detectron2's configs and checkpoints, as far as reading them needs no detectron2."""

import codecs
import io
import os
import pickle
import sys
from collections import OrderedDict

import numpy as np
import pytest
import safetensors.torch
import torch

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import restore_extractor
from paracap.data_shards.extractors.rcnn import checkpoint
from paracap.data_shards.extractors.rcnn.config import read_settings
from tests.extraction import build

WEIGHTS = {"stem.weight": torch.arange(6.0).view(2, 3).T.contiguous(), "stem.bias": torch.ones(3)}
ARRAYS = OrderedDict((name, weight.numpy()) for name, weight in WEIGHTS.items())


def by_torch(content, **options):
    torch.save(content, stream := io.BytesIO(), **options)
    return stream.getvalue()


FILES = {
    "zoo": pickle.dumps({"model": ARRAYS, "__author__": "Detectron2 Model Zoo"}, 2),
    "NumPy 1": pickle.dumps({"model": ARRAYS}, 2).replace(b"numpy._core", b"numpy.core"),
    "protocol 5": pickle.dumps(ARRAYS, 5),
    "pickled tensors": pickle.dumps({"model": WEIGHTS}),
    "training": by_torch({"model": WEIGHTS, "iteration": 9, "best": np.float64(0.5)}),
    "old torch": by_torch(WEIGHTS, _use_new_zipfile_serialization=False),
    "parallel": by_torch({f"module.{name}": weight.half() for name, weight in WEIGHTS.items()}),
    "safetensors": safetensors.torch.save(WEIGHTS),
}


def torch_reads_its_old_format():
    try:
        return bool(torch.load(io.BytesIO(FILES["old torch"]), weights_only=True))
    except pickle.UnpicklingError:
        return False


@pytest.mark.parametrize("kind", FILES)
def test_every_kind_of_checkpoint_gives_the_same_weights_unless_it_is_cut(kind, tmp_path):
    (path := tmp_path / "weights").write_bytes(FILES[kind])
    if kind in ("pickled tensors", "old torch") and not torch_reads_its_old_format():
        with pytest.raises(UserError, match=r"before 1\.6.* save its weights again"):
            checkpoint.read_weights(path)
        return
    found = checkpoint.needed_weights(checkpoint.read_weights(path), WEIGHTS, "")
    torch.testing.assert_close(found, WEIGHTS)
    assert checkpoint.weights_sha256(found) == checkpoint.weights_sha256(WEIGHTS)
    for length in (0, 20, len(FILES[kind]) - 9):
        path.write_bytes(FILES[kind][:length])
        with pytest.raises(UserError, match="weights is damaged"):
            checkpoint.read_weights(path)


@pytest.mark.parametrize("save", [pickle.dumps, by_torch])
def test_a_checkpoint_runs_no_code(save, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "weights").write_bytes(save({"model": ARRAYS, "extra": MakesFolder()}))
    with pytest.raises(UserError, match=r"holds a Python object \(posix.mkdir\)"):
        checkpoint.read_weights(tmp_path / "weights")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"stem.bias": torch.ones(3)}, "1 missing, such as stem.weight"),
        (WEIGHTS | {"stem.bias": torch.ones(4)}, r"stem.bias \(\[4\], not \[3\]\)"),
        (WEIGHTS | {"res4.22.weight": torch.ones(1)}, "1 left over, such as res4.22"),
        (WEIGHTS | {"stem.bias": torch.ones(3) / 0}, "1 not finite"),
    ],
)
def test_weights_that_do_not_fit_are_named(found, message):
    with pytest.raises(UserError, match=message):
        checkpoint.needed_weights(found, WEIGHTS, "")


def test_a_damaged_copy_of_the_weights_is_not_used_and_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sha256 = checkpoint.weights_sha256(WEIGHTS)
    checkpoint.keep_copy(WEIGHTS, sha256)
    (copy,) = tmp_path.glob("paracap/detectors/*")
    copy.write_bytes(copy.read_bytes()[:-1] + b"x")
    assert checkpoint.read_copy(sha256) is None
    checkpoint.keep_copy(WEIGHTS, sha256)
    torch.testing.assert_close(checkpoint.read_copy(sha256), WEIGHTS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_overrides_its_bases_however_it_was_saved(encoding, tmp_path):
    (tmp_path / "base.yaml").write_text(
        "_BASE_: visual-genome\nMODEL: {PIXEL_STD: !!python/tuple [1, 2, 3], RESNETS: {DEPTH: 18}}"
    )
    text = "# Café\r\n_BASE_: base.yaml\r\nMODEL:\r\n  RESNETS:\r\n    DEPTH: 50\r\n"
    (tmp_path / "own.yaml").write_bytes(codecs.encode(text, encoding))
    settings = read_settings(str(tmp_path / "own.yaml"))
    keys = ["MODEL.RESNETS.DEPTH", "MODEL.PIXEL_STD", "MODEL.ROI_HEADS.NUM_CLASSES"]
    assert [settings[key] for key in keys] == [50, [1, 2, 3], 1600]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("own.yaml", "_BASE_: own.yaml", "leads in a circle"),
        ("own.yaml", "MODEL:\n\tDEVICE: cpu", "line 2"),
        ("own.yaml", "", "has no keys"),
        ("own.yaml", "MODEL: !!python/object/apply:eval ['1 + 1']", "plain YAML values"),
        ("own.py", "model = None", "is a program"),
    ],
)
def test_bad_configs_are_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_settings(str(tmp_path / name))


def test_without_detectron2_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "detectron2", None)
    with pytest.raises(UserError, match=r"not installed.*pip install"):
        build("visual-genome", weights="model.pkl")
    with pytest.raises(UserError, match=r"not installed.*pip install"):
        restore_extractor({"kind": "detectron2", "name": "visual-genome"})
