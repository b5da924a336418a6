"""Feature files as other tools write them."""

import base64
from dataclasses import dataclass

import h5py
import numpy as np

from paracap.data_shards.build.writer import ShardOptions, write_feature_shards
from paracap.data_shards.format.records import CaptionedImage, CaptionSet
from paracap.data_shards.load.dataset import Dataset


@dataclass
class Record:
    id: object
    features: np.ndarray
    boxes: np.ndarray
    size: tuple = (640, 480)


def records(ids, counts=(3, 1, 5), width=6, seed=0):
    chance, made = np.random.default_rng(seed), []
    for number, name in enumerate(ids):
        count = counts[number % len(counts)]
        corners = chance.uniform(2, 200, (count, 2))
        boxes = np.hstack([corners, corners + chance.uniform(1, 200, (count, 2))])
        features = chance.normal(size=(count, width))
        made.append(Record(name, features.astype(np.float32), boxes.astype(np.float32)))
    return made


def cells(record, wrapped=False, lxmert=False):
    def coded(array):
        text = base64.b64encode(array.tobytes())
        return str(text) if wrapped else text.decode()

    count, (width, height) = len(record.boxes), record.size
    last = [str(count), coded(record.boxes), coded(record.features)]
    if lxmert:
        labels = [coded(np.arange(count)), coded(np.ones(count, np.float32))] * 2
        return [f"COCO_train2014_{record.id:012d}", str(height), str(width), *labels, *last]
    return [str(record.id), str(width), str(height), *last]


def write_tsv(path, made, **style):
    path.write_text("".join("\t".join(cells(record, **style)) + "\n" for record in made))
    return path


def write_npz(folder, made, key="feat", save=np.savez):
    for record in made:
        path = folder / f"{record.id}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        sizes = dict(zip(("image_w", "image_h"), record.size, strict=True))
        save(path, **{key: record.features}, bbox=record.boxes, **sizes)
    return folder


def write_npy(folder, arrays):
    folder.mkdir(parents=True)
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def write_hdf5(path, made):
    with h5py.File(path, "w") as file:
        for record in made:
            file[f"{record.id}_features"], file[f"{record.id}_boxes"] = (
                record.features,
                record.boxes,
            )
            file[f"{record.id}_cls_prob"] = np.ones((len(record.boxes), 3))
    return path


def convert(folder, images, *paths, max_left_out=0.9, **options):
    """The stored samples by id, and the report. `images` are ids, or map ids to files."""
    files = images if isinstance(images, dict) else {key: f"photo-{key}.jpg" for key in images}
    captions = CaptionSet([CaptionedImage(k, file, ["a"], "train") for k, file in files.items()])
    out = folder / "data"
    write_feature_shards(captions, paths, out, ShardOptions(50, max_left_out), **options)
    split = Dataset(out).split("train")
    samples = {sample.id: sample for sample in split.stored(range(len(split)), True)}
    return samples, (out / "left_out.jsonl").read_text()


def assert_stored(samples, made, sized=True):
    assert set(samples) == {record.id for record in made}
    for record in made:
        sample = samples[record.id]
        np.testing.assert_array_equal(sample.regions.features, record.features.astype(np.float16))
        np.testing.assert_array_equal(sample.regions.boxes, record.boxes)
        extent = tuple(np.ceil(record.boxes[:, 2:].max(0)))
        assert sample.size == (record.size if sized else extent)
