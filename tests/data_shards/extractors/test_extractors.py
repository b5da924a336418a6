import json
import shutil

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors import restore_extractor
from paracap.data_shards.extractors.base import describe, differences, portable_identity
from tests.backbones import MEAN, STD, save_backbone
from tests.extraction import (
    build,
    check_photos_get_their_shards_regions,
    noise,
    regions_of,
    shard_photos,
)

FAMILIES = ["resnet", "vit", "dinov2", "siglip", "timm-test_resnet", "timm-test_vit"]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_works_at_another_resolution_and_is_restored(family, tmp_path):
    save_backbone(family, tmp_path)
    extractor = build(tmp_path, 64, 2)
    regions = regions_of(extractor, noise(200, 100))
    assert regions.features.shape == (5, extractor.identity["feature_size"])
    assert len(np.unique(regions.features, axis=0)) == 5
    assert regions.boxes[:3].tolist() == [[0, 0, 200, 100], [0, 0, 100, 50], [100, 0, 200, 50]]
    again = regions_of(restore_extractor(extractor.identity, "cpu"), noise(200, 100))
    np.testing.assert_array_equal(again.features, regions.features)


@torch.no_grad()
@pytest.mark.parametrize("family", ["siglip", "dinov2"])
def test_features_are_the_librarys_own_row_by_row(family, tmp_path):
    model, picture = save_backbone(family, tmp_path), noise(32, 32)
    pixels = (torch.tensor(np.array(picture)) / 255 - torch.tensor(MEAN)) / torch.tensor(STD)
    output = getattr(model, "vision_model", model)(pixels.permute(2, 0, 1)[None])
    expected = torch.cat([output.pooler_output, output.last_hidden_state[0, -16:]])
    features = regions_of(build(tmp_path), picture).features
    np.testing.assert_allclose(features, expected, atol=3e-3)


def test_weights_are_known_by_their_content_and_not_their_place(tmp_path):
    save_backbone("vit", tmp_path / "first")
    save_backbone("vit", tmp_path / "other", seed=1)
    identity = build(tmp_path / "first").identity
    shutil.move(tmp_path / "first", tmp_path / "moved")
    assert restore_extractor(identity, name=str(tmp_path / "moved")).identity["grid"] == 4
    with pytest.raises(UserError, match=r"not the extractor .* weights"):
        restore_extractor(identity, name=str(tmp_path / "other"))


def test_a_portable_identity_holds_no_path_and_is_still_the_same_extractor(tmp_path):
    save_backbone("vit", tmp_path / "my-vit")
    save_backbone("vit", tmp_path / "other/my-vit", seed=1)
    identity = build(tmp_path / "my-vit").identity
    portable = portable_identity(identity)
    assert portable["name"] == "my-vit"
    assert tmp_path.name not in json.dumps(portable) + describe(portable)
    assert identity["name"] == str(tmp_path / "my-vit")
    assert portable_identity(portable) == portable
    assert differences(portable, identity) == differences(identity, portable) == []
    assert differences(portable, build(tmp_path / "other/my-vit").identity) == ["weights"]
    assert restore_extractor(portable, "cpu", str(tmp_path / "my-vit")).identity == identity


def test_only_absolute_paths_are_cut_and_at_any_depth():
    from_hub = {"kind": "grid", "name": "owner/vit", "weights": "ab", "mean": [0.5]}
    assert portable_identity(from_hub) == from_hub
    config = {"MODEL.WEIGHTS": "/home/me/final.pkl", "MODEL.RESNETS.DEPTH": 50}
    detector = {"kind": "detectron2", "name": "/home/me/r50.yaml", "config": config}
    assert portable_identity(detector) == {
        "kind": "detectron2",
        "name": "r50.yaml",
        "config": {"MODEL.WEIGHTS": "final.pkl", "MODEL.RESNETS.DEPTH": 50},
        "local": True,
    }
    assert differences(detector, portable_identity(detector)) == []


def test_a_local_extractor_is_asked_for_and_never_looked_for_on_the_hub(monkeypatch, tmp_path):
    save_backbone("vit", tmp_path / "my-vit")
    identity, requests = build(tmp_path / "my-vit").identity, []
    shutil.rmtree(tmp_path / "my-vit")
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *a, **k: requests.append(a))
    for recorded in (portable_identity(identity), identity):
        with pytest.raises(UserError, match=r"local folder, .*my-vit, .* Give --extractor DIR"):
            restore_extractor(recorded)
    assert requests == []


def test_impossible_choices_are_refused(tmp_path):
    save_backbone("vit", tmp_path)
    with pytest.raises(UserError, match="Take 32 or 40"):
        build(tmp_path, 36)
    with pytest.raises(UserError, match="4 cells a side, fewer than --grid 5"):
        build(tmp_path, 32, 5)
    with pytest.raises(UserError, match="Cannot use device 'gpu'"):
        build(tmp_path, device="gpu")
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="Cannot load extractor"):
        build(tmp_path)


def test_flags_of_another_kind_of_extractor_are_refused(tmp_path):
    save_backbone("vit", tmp_path)
    with pytest.raises(UserError, match="--regions does not apply"):
        build(tmp_path, regions=(36, 36))
    with pytest.raises(UserError, match="--grid does not apply to extractor scenes"):
        build("scenes", grid=2)


def test_features_that_users_brought_cannot_be_made_from_a_photo():
    with pytest.raises(UserError, match="paracap evaluate"):
        restore_extractor({"kind": "given", "name": "given", "feature_size": 8})


@pytest.mark.parametrize("family", ["siglip", "detr"])
def test_a_photo_is_captioned_from_the_regions_in_its_shard(family, paracap, monkeypatch, tmp_path):
    save_backbone(family, tmp_path / "extractor")
    model, samples = shard_photos(paracap, tmp_path, "--extractor", tmp_path / "extractor")
    check_photos_get_their_shards_regions(paracap, monkeypatch, model, samples)
    refused = paracap("caption", model, *samples, "--weights", "model.pkl")
    assert "--weights is for models whose regions come from detectron2" in refused.err


@pytest.mark.parametrize("missing", [None, "model.safetensors", "preprocessor_config.json"])
def test_the_hub_is_asked_only_when_the_cache_lacks_a_file(missing, monkeypatch, tmp_path):
    save_backbone("vit", tmp_path / "hub")
    cache = shutil.copytree(tmp_path / "hub", tmp_path / "cache", ignore=lambda *_: [missing])
    downloads = []

    def snapshot(name, revision, allow_patterns, local_files_only):
        if not local_files_only:
            downloads.append(name)
            shutil.copytree(tmp_path / "hub", cache, dirs_exist_ok=True)
        return cache

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    assert build("owner/vit").identity["name"] == "owner/vit"
    assert len(downloads) == (missing is not None)


def test_a_processor_that_transformers_5_saved_is_read(tmp_path):
    save_backbone("siglip", tmp_path)
    before, old = build(tmp_path).identity, tmp_path / "preprocessor_config.json"
    settings = {"image_processor": json.loads(old.read_text())}
    old.rename(tmp_path / "processor_config.json").write_text(json.dumps(settings))
    assert build(tmp_path).identity == before


def timm_backbone(folder, name, **sizes):
    """Save a timm model of a real family, made tiny."""
    torch.manual_seed(0)
    model = timm.create_model(name, **sizes).eval()
    timm.models._hub.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    return model


@torch.no_grad()
def test_a_register_is_not_taken_for_the_whole_picture(tmp_path):
    timm_backbone(tmp_path, "test_vit", depth=1, class_token=False, reg_tokens=2, global_pool="avg")
    extractor = build(tmp_path, 64, 4)
    features = regions_of(extractor, noise(64, 64)).features.astype(float)
    np.testing.assert_allclose(features[0], features[1:].mean(0), atol=3e-3)
    assert extractor.identity["summary"] == "mean"


def test_a_network_that_returns_only_its_class_token_gives_its_last_map(tmp_path):
    timm_backbone(tmp_path, "pit_ti_224", base_dims=[4, 4, 4], depth=[1, 1, 1])
    features = regions_of(build(tmp_path, None, 2), noise(64, 64)).features
    assert len(np.unique(features, axis=0)) == 5


def test_a_network_of_two_branches_needs_a_map_from_timm(tmp_path, monkeypatch):
    model = timm_backbone(tmp_path, "crossvit_tiny_240", embed_dim=[6, 12], depth=[[1, 1, 0]])
    assert regions_of(build(tmp_path, None, 2), noise(64, 64)).features.shape == (5, 12)
    monkeypatch.delattr(type(model), "forward_intermediates")
    with pytest.raises(UserError, match="no grid of features, as timm's CrossVit"):
        build(tmp_path)


def test_features_from_bf16_are_near_those_from_fp32(tmp_path, monkeypatch):
    save_backbone("siglip", tmp_path)
    extractor, picture = build(tmp_path), Image.effect_mandelbrot((40, 30), (-2, -1, 1, 1), 50)
    exact = regions_of(extractor, picture.convert("RGB")).features.astype(float)
    monkeypatch.setenv("PARACAP_EXTRACTION", "bf16")
    quick = regions_of(extractor, picture.convert("RGB")).features
    assert 0 < np.linalg.norm(quick - exact) < 0.03 * np.linalg.norm(exact)
