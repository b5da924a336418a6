"""Reaching mlflow's store, and finding or making an experiment or a run in it."""

import logging
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError, hide_url_secrets
from paracap.data_shards.common.files import PARTIAL, fingerprint
from paracap.trainer.training.records.secrets import without_secrets

log = logging.getLogger(__name__)

EXPERIMENT = "paracap"
IDENTITY_TAG = "paracap.run"
_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_SQLITE = "sqlite:///"


def import_mlflow() -> Any:
    """Import mlflow with its telemetry off, short timeouts, and quiet logs."""
    if "DO_NOT_TRACK" not in os.environ:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # These print a traceback for each failed write, which then reaches us as an error anyway.
    for name in ("sqlalchemy", "mlflow.store"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if _has_secrets(mlflow.get_tracking_uri()):  # It would print a link to each run that ends.
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    return mlflow


def _has_secrets(uri: str) -> bool:
    return "@" in uri or "?" in uri


def sqlite_file(uri: str) -> Path | None:
    """Return the file of a store, if it is a plain SQLite one."""
    is_plain = uri.startswith(_SQLITE) and "?" not in uri
    return Path(uri.removeprefix(_SQLITE)).resolve() if is_plain else None


def open_client(uri: str) -> Any:
    """A new SQLite store is made under a temporary name, and then linked into place.

    mlflow makes one in many steps, which a kill or a second job would break.
    """
    mlflow = import_mlflow()
    if (path := sqlite_file(uri)) and not path.exists():
        temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}{PARTIAL}")
        try:
            mlflow.MlflowClient(f"{_SQLITE}{temporary}").search_experiments()
            with suppress(OSError):  # Another job was first, or mlflow must make it after all.
                os.link(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    return mlflow.MlflowClient(uri)


def experiment_id(client: Any) -> str:
    name, number = os.environ.get("MLFLOW_EXPERIMENT_NAME"), os.environ.get("MLFLOW_EXPERIMENT_ID")
    if number and not name:
        found = client.get_experiment(number)
    else:
        found = client.get_experiment_by_name(name or EXPERIMENT)
    if number and name and (found is None or found.experiment_id != number):
        raise UserError("MLFLOW_EXPERIMENT_ID and MLFLOW_EXPERIMENT_NAME disagree. Unset one")
    if found is None:
        kind = {"mlflow.experimentKind": "custom_model_development"}
        return client.create_experiment(name or EXPERIMENT, tags=kind)
    if found.lifecycle_stage != "active":
        raise UserError(
            f"the experiment {found.name} is deleted. Name another in MLFLOW_EXPERIMENT_NAME, or "
            f"run: mlflow experiments restore --experiment-id {found.experiment_id}"
        )
    return found.experiment_id


def given_run() -> str | None:
    """Return the run that the user has made for this job, as `mlflow run` does."""
    return os.environ.get("MLFLOW_RUN_ID") or None


def runs_of(client: Any, experiment: str, identity: str) -> list[Any]:
    """Find the runs with this identity, oldest first."""
    order = ["attributes.start_time", "attributes.run_id"]
    return client.search_runs([experiment], f"tags.`{IDENTITY_TAG}` = '{identity}'", order_by=order)


def create_run(client: Any, experiment: str, folder: Path, tags: Mapping[str, str]) -> str:
    """Make a run that is named after its folder, and numbered if another has that name."""
    from mlflow.tracking.context.registry import resolve_tags

    def is_free(name: str) -> bool:
        return not client.search_runs(
            [experiment], f"attributes.run_name = '{name}'", max_results=1
        )

    first = default_name(folder)
    names = (f"{first} ({number})" if number > 1 else first for number in count(1))
    tags = without_secrets(resolve_tags()) | dict(tags)  # The user, the source and its commit.
    return client.create_run(experiment, None, tags, next(filter(is_free, names))).info.run_id


def default_name(folder: Path) -> str:
    """Name runs/updown/seed0 as updown/seed0. mlflow cannot search for a name with a quote."""
    path, here = folder.resolve(), Path.cwd()
    parts = path.relative_to(here).parts if here in path.parents else path.parts[1:]
    kept = [part for part in parts[:-1] if part != "runs"][-2:]
    return "/".join([*kept, path.name]).translate(str.maketrans("'\"\\", "___"))


def study_run(client: Any, folder: Path) -> str:
    """Find or create the parent of a study's runs.

    The jobs of an array may each create one. All then take the first, and delete their own.
    """
    if given := given_run():
        return given
    experiment, identity = experiment_id(client), fingerprint(str(folder.resolve()))
    if not runs_of(client, experiment, identity):
        made = create_run(client, experiment, folder, {IDENTITY_TAG: identity})
        client.set_terminated(made)
        if runs_of(client, experiment, identity)[0].info.run_id != made:
            client.delete_run(made)
    return runs_of(client, experiment, identity)[0].info.run_id


def warn_of(error: BaseException, uri: str, folder: Path) -> None:
    cause = " ".join(hide_url_secrets(str(error)).split())[:300]
    # Libraries quote any part of the URI, and in any encoding.
    if _has_secrets(uri) and not isinstance(error, UserError):
        root = error
        while earlier := root.__cause__ or root.__context__:
            root = earlier
        kinds = " from ".join(dict.fromkeys(type(one).__name__ for one in (error, root)))
        cause = f"{kinds}; the message is left out, since it may show the tracking URI's secrets"
    log.warning(f"Cannot log to mlflow ({cause}). All is kept in {folder}.")
