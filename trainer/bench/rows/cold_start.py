"""Captioning one photo in a new process. Its imports are timed, so they come late."""

import io
import time
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path


def caption_once(model: Path, backbone: Path, photo: Path) -> dict[str, float]:
    """The libraries and the backbone's weights are loaded first. The command then loads those
    weights again, so `own_seconds` is an upper bound."""
    start = time.perf_counter()
    from transformers import SiglipVisionModel, logging

    imported = time.perf_counter()
    logging.disable_progress_bar()
    SiglipVisionModel.from_pretrained(backbone)
    loaded = time.perf_counter()
    (command,) = metadata.entry_points(group="console_scripts", name="paracap")
    with redirect_stdout(io.StringIO()):
        status = command.load()(["caption", str(model), str(photo)])
    assert status == 0
    return {
        "import_seconds": imported - start,
        "weights_seconds": loaded - imported,
        "own_seconds": time.perf_counter() - loaded,
    }
