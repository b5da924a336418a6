"""Recording a training as it starts, and mirroring it into mlflow until it ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paracap.trainer.distributed.signals import StoppedError
from paracap.trainer.recipes.documents import flatten
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.training.context import RunContext
from paracap.trainer.training.records.console_log import ConsoleLog
from paracap.trainer.training.records.labels import Labels
from paracap.trainer.training.records.launches import note_launch
from paracap.trainer.training.records.secrets import without_secrets
from paracap.trainer.training.records.tracking.tracker import RunDescription, Tracker


@contextmanager
def tracked(
    recipe: Recipe,
    launch: dict[str, Any],
    labels: Labels,
    study: Path | None,
    console: ConsoleLog,
    context: RunContext,
) -> Iterator[None]:
    """For rank 0. `launch` is from `describe_launch`."""
    run = context.run
    tags = {
        "data": " + ".join(one["place"] for one in launch["data"]),
        "folder": run.path.resolve(),
    }
    if not run.model.exists():  # Otherwise nothing trains, and the record of what did must stay.
        note_launch(run, launch)
    parameters = flatten(recipe.model_dump(exclude={"running"}))
    parameters |= flatten(without_secrets(context.data.extractor), "extractor.")
    description = RunDescription(
        parameters,
        tags | labels.note_in(run),
        [stage.name for stage in recipe.stages],
        study,
        run.record().get("continuation", 0),
    )
    tracker, status = Tracker(run, description, recipe.running.track_samples), "FAILED"
    context.watchdog.on_failure.append(lambda: tracker.close("FAILED"))
    try:
        yield
        status = "FINISHED"
    except BaseException as error:
        status = "KILLED" if isinstance(error, StoppedError | KeyboardInterrupt) else status
        console.write_error(error)
        raise
    finally:
        tracker.close(status)
