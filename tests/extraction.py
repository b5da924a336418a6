"""What the tests of all extractors share, with and without detectron2."""

from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torchvision.ops import nms

from paracap.data_shards.build.scenes import write_scenes
from paracap.data_shards.extractors import ExtractorOptions, build_extractor
from paracap.data_shards.format.manifest import read_manifest
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.model_folder import save_model
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference import captioner
from tests.support import tiny_spec


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def build(name, *options, device="cpu", **named):
    return build_extractor(ExtractorOptions(str(name), *options, **named), device)


def regions_of(extractor, picture):
    return extractor.extract([extractor.prepare(picture)])[0]


def slow_selection(boxes, scores, fewest, most):
    """The bottom-up recipe, a class at a time. `scores` is [boxes, classes]."""
    best = torch.zeros(len(boxes))
    for of_class in scores.T:
        kept = nms(boxes, of_class, 0.3)
        best[kept] = torch.maximum(best[kept], of_class[kept])
    ranked = best.argsort(descending=True, stable=True)
    sure = ranked[best[ranked] >= 0.2]
    return ranked[:fewest] if len(sure) < fewest else sure[:most]


def save_untrained_model(extractor, folder):
    torch.manual_seed(0)
    spec = replace(tiny_spec(), feature_size=extractor["feature_size"])
    info = ModelInfo(spec, extractor, Decoding(2, 0, 5), ("caption",), ("caption",), None, {})
    network = spec.build()
    folder.mkdir()
    save_model(info, network.weights_of(parts := list(network.parts())), parts, folder)


def shard_photos(paracap, folder, *flags):
    """Shards of JPEGs of unequal shapes, an untrained model of them, and the photos' samples."""
    photos = folder / "photos"
    captions = write_scenes(photos, {"train": 1, "val": 1, "test": 1})
    for number, path in enumerate(sorted(photos.glob("*/*.png"))):
        Image.open(path).resize((400 + 150 * number, 500)).save(path, "jpeg")
    made = paracap("shards", captions, "--images", photos, "--out", folder / "data", *flags)
    assert made.status == 0, made.err
    save_untrained_model(read_manifest(folder / "data").extractor, folder / "model")
    data = Dataset(folder / "data")
    samples = [next(data.split(name).stored([0], True)) for name in ("train", "val", "test")]
    return folder / "model", {photos / sample.file: sample for sample in samples}


def check_photos_get_their_shards_regions(paracap, monkeypatch, model, samples, *flags):
    seen, from_regions = [], captioner.from_regions

    def watched(models, regions, decoding):
        seen.extend(regions)
        return from_regions(models, seen, decoding)

    with monkeypatch.context() as patch:
        patch.setattr(captioner, "from_regions", watched)
        assert len(paracap("caption", model, *samples, *flags, "--json").json) == 3
    for (regions,), sample in zip(seen, samples.values(), strict=True):
        # The last bit of a half float depends on the size of the batch, on some processors.
        np.testing.assert_allclose(regions.features, sample.regions.features, 2**-10, 1e-6)
        np.testing.assert_array_equal(regions.boxes, sample.regions.boxes)

    (photo, sample), out = next(iter(samples.items())), model.parent / "words.png"
    explained = paracap(
        "explain", model, photo, "--caption", "w1 w2", "--out", out, *flags, "--json"
    )
    boxes = [box for word in explained.json["words"] for box in word["boxes"]]
    assert len(boxes) == 6
    assert all(box in sample.regions.boxes.tolist() for box in boxes)
    assert Image.open(out).format == "PNG"
