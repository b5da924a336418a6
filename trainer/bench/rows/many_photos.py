"""What `caption --out` needs for a folder of photos, and for one that is ten times as large."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paracap.data_shards.build.scenes import make_scene
from paracap.data_shards.extractors.blobs import BlobExtractor
from paracap.data_shards.format.records import Identity
from paracap.trainer.artifacts.model_folder import save_model
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.bench.footprint import in_new_process
from paracap.trainer.bench.results import Figures
from paracap.trainer.bench.workloads import made_up_spec
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.inference.captioner import Captioner
from paracap.trainer.outputs.job import caption_into, choose_output

_LINKS_TO_A_FILE = 1000  # File systems limit them.


def _caption(photos: Path) -> Figures:
    output = choose_output(photos.with_suffix(".csv"), [photos], False)
    stream = Captioner.load(photos.with_name("model"), device="cpu").stream
    return {"photos": caption_into(output, [photos], stream, "")["captioned"]}


def _fill(folder: Path, photos: int) -> Path:
    folder.mkdir()
    for number in range(photos):
        path = folder / f"{number}.png"
        if offset := number % _LINKS_TO_A_FILE:
            os.link(folder / f"{number - offset}.png", path)
        else:
            make_scene(number).draw().resize((32, 32)).save(path)
    return folder


@contextmanager
def output_growth(photos: int, group: object) -> Iterator[Figures]:
    """The model and the photos are tiny, so that they hide nothing."""
    extractor: Identity = BlobExtractor().identity
    tasks = ("caption",)
    sizes = {"width": 16, "feed_forward": 16, "encoder_layers": 1, "decoder_layers": 1}
    spec = made_up_spec(50, extractor["feature_size"], **sizes)
    info, network = (
        ModelInfo(spec, extractor, Decoding(1, 0, 10), tasks, tasks, None, {}),
        spec.build(),
    )
    with tempfile.TemporaryDirectory() as name:
        (model := Path(name, "model")).mkdir()
        save_model(info, network.weights_of(parts := list(network.parts())), parts, model)
        usual, large = (
            in_new_process(_caption, _fill(Path(name, str(size)), size))
            for size in (photos, 10 * photos)
        )
    yield {"usual": usual, "ten_times": large, "memory_growth": large["peak_gb"] / usual["peak_gb"]}
