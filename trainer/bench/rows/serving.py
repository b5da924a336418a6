"""What `paracap serve` needs for awkward requests: large photos, and a far length limit."""

import base64
import io
import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
from PIL import Image

from paracap.data_shards.common.peak_memory import peak_gb
from paracap.trainer.bench.results import Figures, Measured
from paracap.trainer.bench.rows.inference import save_captioner
from paracap.trainer.bench.scratch import scratch_folder
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.inference.captioner import Captioner
from paracap.trainer.recipes import load_recipe
from paracap.trainer.settings import MOST_LENGTH
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.data.scene_shards import scene_shards
from paracap.trainer.training.train import train

CLIENTS = 8
_BYTES_A_PIXEL = 1.17  # Of noise, as a JPEG of quality 95.


def _photo(megabytes: float) -> str:
    side, content = round((megabytes * 1e6 / _BYTES_A_PIXEL) ** 0.5), io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    Image.fromarray(pixels).save(content, "JPEG", quality=95)
    return base64.b64encode(content.getvalue()).decode()


@contextmanager
def serving_memory(sizes: Mapping[str, int], small: int, group: ProcessGroup) -> Iterator[Figures]:
    """Measure a server's peak after `small` photos, then with a large one, then under load.

    The large photos have their full sizes at 99 small ones.
    """
    scale = small / 99
    with TemporaryDirectory() as folder:
        model = save_captioner(sizes, Path(folder))
        command = [sys.executable, "-m", "paracap", "serve", str(model), "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                address = next(line for line in server.stderr if "http://" in line).split()[-1]

                def ask(photos: list[str]) -> int:
                    body = json.dumps({"inputs": photos}).encode()
                    request = Request(address, body, {"Content-Type": "application/json"})
                    with build_opener(ProxyHandler({})).open(request) as answer:
                        return len(json.load(answer)["predictions"])

                photos, peaks = [_photo(0.02)] * small, {}
                for name, last in (
                    ("small_photos", photos[0]),
                    ("one_of_5.6_mb", _photo(5.6 * scale)),
                ):
                    ask([*photos, last])
                    peaks[name] = peak_gb(process=server.pid)
                with ThreadPoolExecutor(CLIENTS) as clients:
                    answered = sum(clients.map(ask, [[_photo(25 * scale)]] * CLIENTS))
                peaks["clients_with_25_mb"] = peak_gb(process=server.pid)
            finally:
                server.terminate()
    yield {"peak_gb": peaks, "clients_answered": answered}


@contextmanager
def far_limit(scenes: int, group: ProcessGroup) -> Iterator[Measured]:
    """Caption with the greatest max_length, beside the default. Only a trained model ends."""
    with scratch_folder():
        data = scene_shards(Path(), {"train": scenes, "val": 2, "test": 1 + scenes // 20})
        recipe = load_recipe("scenes", ["stages.caption.validation.every_steps=10000"])
        train(recipe, Inputs(data), Path("run"), None, group)
        captioner, photos = Captioner.load("run"), sorted(Path("pictures/test").iterdir())

        def captions(limit: int | None) -> list[str]:
            return [captioner.caption(photo, max_length=limit) for photo in photos]

        same = sum(a == b for a, b in zip(captions(MOST_LENGTH), captions(None), strict=True))
        figures = {"photos": len(photos), "same_captions": same}
        yield lambda: captions(MOST_LENGTH), lambda: captions(None), figures
