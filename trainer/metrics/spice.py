"""SPICE (Anderson et al., 2016), from the jar that pycocoevalcap ships.

pycocoevalcap's wrapper would download 384 MB unasked, and write into site-packages.
"""

import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from paracap.data_shards.common.errors import UserError
from paracap.trainer.metrics.java import JAVA_OPTIONS, packaged_file

CORENLP_FOLDER, JAVA = "PARACAP_CORENLP", "PARACAP_SPICE_JAVA"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
CORENLP_DOWNLOAD = "https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip"
JAVA_VERSIONS = range(8, 15)  # The jar writes its scores through JavaScript, which 15 dropped.
SECONDS_TO_START, SECONDS_AN_IMAGE = 300.0, 5.0


class SpiceUnavailableError(UserError):
    """SPICE gave no score. The message has the cause and the fix."""


def spice_score(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Return the mean F-score of captions that are already tokenized and joined by spaces."""
    jars = _jars()
    command = [_java(), "-Xmx8G", *JAVA_OPTIONS, "-cp", os.pathsep.join(map(str, jars))]
    command += ["edu.anu.spice.SpiceScorer", "in.json", "-out", "out.json", "-silent"]
    images = [
        {"image_id": number, "test": candidate, "refs": list(group)}
        for number, (candidate, group) in enumerate(zip(candidates, references, strict=True))
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.json").write_text(json.dumps(images))
        stderr = _run(command, folder, SECONDS_TO_START + SECONDS_AN_IMAGE * len(images))
        try:
            rows = json.loads(Path(folder, "out.json").read_bytes())
            by_image = {row["image_id"]: float(row["scores"]["All"]["f"]) for row in rows}
            score = fmean(by_image[number] for number in range(len(images)))
        except (OSError, ValueError, KeyError, TypeError):
            score = math.nan
    if not 0 <= score <= 1:
        raise _failure(f"it did not score every image: {stderr}")
    return score


def _jars() -> list[Path]:
    main = packaged_file("spice", "spice-1.0.jar")
    if main is None:
        raise SpiceUnavailableError("Its jar is missing. Run `pip install pycocoevalcap`.")
    libraries = main.parent / "lib"
    folder = Path(os.environ.get(CORENLP_FOLDER) or libraries).absolute()
    for name in CORENLP_JARS:
        if not (folder / name).is_file():
            raise SpiceUnavailableError(
                f"It needs {name}, which {folder} lacks. Unpack {CORENLP_DOWNLOAD} (384 MB), and "
                f"set {CORENLP_FOLDER} to its folder."
            )
    return [main, *(folder / name for name in CORENLP_JARS), *sorted(libraries.glob("*.jar"))]


def _java() -> str:
    name = os.environ.get(JAVA) or "java"
    fix = f"Install Java 8 or 11, and set {JAVA} to its `java`."
    if (java := shutil.which(name)) is None:
        raise SpiceUnavailableError(f"It needs Java, and there is no `{name}`. {fix}")
    java = os.path.abspath(java)
    found = re.search(r'version "(?:1\.)?(\d+)', _run([java, "-version"], None, SECONDS_TO_START))
    if found and int(found[1]) not in JAVA_VERSIONS:
        raise SpiceUnavailableError(f"It does not run on Java {found[1]}. {fix}")
    return java


def _run(command: list[str], folder: str | None, seconds: float) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise _failure(f"it was stopped after {seconds:g} s") from None
    except OSError as error:
        raise _failure(str(error)) from None
    lines = [line for line in done.stderr.splitlines() if not line.startswith("\t")]
    stderr = " ".join(lines)[-400:]
    if done.returncode:
        raise _failure(f"status {done.returncode}: {stderr}")
    return stderr


def _failure(cause: str) -> SpiceUnavailableError:
    return SpiceUnavailableError(
        f"Java failed ({cause}). Check that 8 GB of memory are free and that CoreNLP's jars are "
        "whole, or leave --spice out."
    )
