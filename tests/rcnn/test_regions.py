import shutil

import numpy as np
import pytest
import torch

pytest.importorskip("detectron2", reason="`make test-detectron2` runs these")

from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import differences
from paracap.data_shards.extractors.rcnn.config import read_settings
from paracap.data_shards.extractors.rcnn.network import FasterRCNN
from tests.extraction import (
    build,
    check_photos_get_their_shards_regions,
    noise,
    regions_of,
    shard_photos,
)
from tests.rcnn.library import CONFIGS, NARROW, SHORT_SIDE, library_model, save_like_the_zoo


def ours(detector, **options):
    return build(detector.config, SHORT_SIDE, **{"weights": detector.weights} | options)


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize(
    ("size", "regions", "counts"),
    [((300, 240), (10, 100), range(11, 100)), ((333, 700), (36, 36), [36])],
)
def test_boxes_and_features_are_those_of_the_librarys_forward_pass(
    seeded, kind, size, regions, counts
):
    features, boxes = seeded(kind).regions(noise(*size), *regions)
    found = regions_of(ours(seeded(kind), regions=regions), noise(*size))
    assert len(boxes) in counts
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-3)
    np.testing.assert_allclose(found.features, features, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "feature_size"),
    [
        ("COCO-Detection/faster_rcnn_R_101_C4_3x.yaml", 2048),
        ("COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml", 1024),
        ("visual-genome", 2048),
    ],
)
def test_configs_give_the_librarys_network_at_full_size(name, feature_size):
    network = FasterRCNN(read_settings(name), name)
    network.model.load_state_dict(library_model(name).state_dict())
    assert network.feature_size == feature_size


@pytest.mark.parametrize("kind", ["c4", "fpn", "genome"])
def test_pictures_of_any_shape_get_regions_inside_them(seeded, kind):
    extractor = ours(seeded(kind))
    for size in [(1, 1), (3000, 1), (2, 900)]:
        boxes = regions_of(extractor, noise(*size)).boxes
        assert len(boxes) >= 10
        assert (boxes >= 0).all() and (boxes <= size * 2).all()


def test_the_files_that_training_saves_are_the_same_extractor(seeded, tmp_path):
    detector = seeded("fpn")
    optimizer = torch.optim.SGD(detector.model.parameters())
    DetectionCheckpointer(detector.model, str(tmp_path), optimizer=optimizer).save(
        "last", iteration=9
    )
    config = model_zoo.get_config(CONFIGS["fpn"])
    config.merge_from_other_cfg(type(config)({"MODEL": NARROW}))
    (tmp_path / "config.yaml").write_text(config.dump())
    saved = build(tmp_path / "config.yaml", SHORT_SIDE, weights=tmp_path / "last.pth")
    assert differences(saved.identity, ours(detector).identity) == []


def test_missing_and_misfit_weights_are_refused(seeded, tmp_path):
    c4 = seeded("c4")
    deeper = library_model("COCO-Detection/faster_rcnn_R_101_C4_3x.yaml", NARROW)
    for weights, message in [
        (None, "Name its checkpoint with --weights"),
        (tmp_path / "absent.pkl", r"absent.pkl is no file"),
        (seeded("fpn").weights, r"does not fit .* missing"),
        (seeded("genome").weights, r"of another shape, such as proposal_generator"),
        (save_like_the_zoo(deeper, tmp_path / "deeper.pkl"), r"left over, such as backbone.res4.6"),
        (save_like_the_zoo(c4.model.backbone, tmp_path / "R-50.pkl"), "whole detector's"),
    ]:
        with pytest.raises(UserError, match=message):
            ours(c4, weights=weights)


def test_weights_that_propose_nothing_are_an_error(seeded, tmp_path):
    far_away = {"proposal_generator.rpn_head.anchor_deltas.bias": np.full(60, 1e6, np.float32)}
    weights = save_like_the_zoo(seeded("c4").model, tmp_path / "far.pkl", **far_away)
    with pytest.raises(UserError, match="proposes no boxes"):
        regions_of(ours(seeded("c4"), weights=weights), noise(60, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MODEL: {RESNETS: {DEPHT: 50}}", "Did you mean MODEL.RESNETS.DEPTH"),
        ("MODEL: {CAFFE_MAXPOOL: true}", "take --extractor visual-genome"),
        ("MODEL: {RESNETS: {DEPTH: deep}}", "DEPTH cannot be 'deep'"),
        ("MODEL: {RESNETS: {DEPTH: 51}}", "detectron2 cannot run"),
        ("MODEL: {META_ARCHITECTURE: RetinaNet}", "Choose a Faster R-CNN"),
        ("_BASE_: faster_rcnn_R_50_C4_3x.yaml", "mean 'COCO-Detection/faster_rcnn_R_50_C4_3x"),
    ],
)
def test_configs_that_cannot_be_built_are_refused(seeded, text, message, tmp_path):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        build(tmp_path / "own.yaml", weights=seeded("c4").weights)


@pytest.mark.parametrize("kind", ["fpn", "genome"])
def test_photos_are_captioned_from_the_regions_in_their_shards(
    seeded, kind, paracap, monkeypatch, tmp_path
):
    detector = seeded(kind)
    config, weights = (shutil.copy(path, tmp_path) for path in (detector.config, detector.weights))
    flags = ["--extractor", config, "--weights", weights, "--resolution", 120, "--regions", 36]
    model, samples = shard_photos(paracap, tmp_path, *flags)
    assert [len(sample.regions.boxes) for sample in samples.values()] == [36] * 3
    for path in (detector.config, detector.weights):
        (tmp_path / path.name).unlink()
    check_photos_get_their_shards_regions(paracap, monkeypatch, model, samples)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
    assert "Give --weights the checkpoint" in paracap("caption", model, *samples).err
    bias = "roi_heads.box_predictor.cls_score.bias"
    changed = {bias: detector.model.state_dict()[bias].numpy() + 1}
    other = save_like_the_zoo(detector.model, tmp_path / "other.pkl", **changed)
    assert "differ in: weights" in paracap("caption", model, *samples, "--weights", other).err
    assert not list(tmp_path.glob("elsewhere/**/*.safetensors"))
    given = ["--weights", detector.weights]
    check_photos_get_their_shards_regions(paracap, monkeypatch, model, samples, *given)
