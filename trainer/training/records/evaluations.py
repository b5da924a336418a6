"""Adding a later evaluation to the record of the run that its model comes from."""

import logging
from collections.abc import Mapping
from pathlib import Path

from paracap.data_shards.common.errors import describe_error
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.load.dataset import Dataset
from paracap.trainer.artifacts.locations import STAGE_MODELS, run_of
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.training.records.run_folder import RunFolder
from paracap.trainer.training.records.scores import ScoreRecord, metric_name, write_scores
from paracap.trainer.training.records.tracking.later_scores import log_scores

log = logging.getLogger(__name__)


def note_evaluation(
    folder: Path,
    model: ModelInfo,
    dataset: Dataset,
    split: str,
    images: int,
    decoding: Decoding,
    scores: Mapping[str, float],
    variant: str = "",
) -> None:
    """Store and send the scores of the model in `folder`, if that is in a run.

    Their name has all that sets them apart from the usual ones, so none replace unlike ones.
    """
    if not scores or (path := run_of(folder)) is None:
        return
    run, place = RunFolder(path), folder.resolve().relative_to(path)
    own = [mark for _, mark in run.record()["inputs"]["data"]]
    parts, is_export = [split], folder.resolve() == run.model
    if not is_export:  # A stage's best weights change while it trains.
        parts += [place.name, *[f"step{model.training['step']}"] * (place.parts[0] == STAGE_MODELS)]
    is_scenes = not own and Path(dataset.full_name).is_relative_to(run.scenes)
    if own != [mark := dataset.manifest.fingerprint] and not is_scenes:
        parts += [Path(dataset.name).name, mark[:6]]
    changed = {k: v for k, v in vars(decoding).items() if v != getattr(model.decoding, k)}
    changed |= {key: fingerprint(changed[key])[:6] for key in ("prefix", "ban") if key in changed}
    parts += [key if value is True else f"{key}{value}" for key, value in changed.items()]
    name = "-".join(map(metric_name, filter(None, [*parts, variant])))
    about = f"{place}, on {images:,} {split} images of {dataset.full_name}."
    try:
        write_scores(
            run, ScoreRecord(f"evaluate/{name}", scores, decoding.describe(), about, is_export)
        )
    except OSError as error:
        log.warning(f"The scores are not added to the run: {describe_error(error)}")
    else:
        log_scores(run)
