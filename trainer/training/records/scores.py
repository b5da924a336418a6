"""The scores that a run's models have been given, each with how it was decoded."""

import re
import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from paracap.data_shards.common.files import read_versioned, write_json
from paracap.trainer.training.records.run_folder import RunFolder

FORMAT, VERSION = "paracap-scores", 1


@dataclass(frozen=True)
class ScoreRecord:
    name: str  # Such as final/val. In mlflow, it stands before each score's own name.
    scores: Mapping[str, float]
    decoding: str
    about: str  # Which model, on which pictures.
    of_export: bool = True  # Otherwise they are a checkpoint's or a stage's.
    time: float = field(default_factory=time.time, compare=False)


def metric_name(text: str) -> str:
    """Spell any text as one part of the name of a metric or a file."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text.replace("+", "_plus_")).strip(".")[:100] or "_"


def write_scores(run: RunFolder, record: ScoreRecord) -> None:
    """Store scores in place of earlier ones of that name. Several processes may do so at once."""
    path = run.scores / f"{record.name.replace('/', '-')}.json"
    document = {"format": FORMAT, "version": VERSION, **asdict(record)}
    if record not in read_scores(run):
        write_json(path, document, writer=f".{uuid.uuid4().hex}")


def read_scores(run: RunFolder) -> list[ScoreRecord]:
    paths = sorted(run.scores.glob("*.json"))
    documents = (read_versioned(path, FORMAT, VERSION, "Delete it.") for path in paths)
    return [
        ScoreRecord(**{key: one[key] for key in one.keys() - {"format", "version"}})
        for one in documents
    ]
